package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/waltrail/waltrail/internal/problem"
)

const (
	maxFileSize = 1 << 20
	nullTag     = "!!null"
	syntaxFix   = "write one `key: value` on each line, indented with spaces, " +
		"and put quotes around a value that starts with *"
)

// ApplyFile sets each flag that is still unset from a YAML file. One file serves every command, so it may have any of
// the known keys, even those that are not among these flags. It may not have the keys in flagOnly.
func ApplyFile(flags *pflag.FlagSet, path string, known, flagOnly []string) error {
	file, err := os.Open(path)
	if err != nil {
		return problem.New("check --config", err)
	}
	defer file.Close()

	content, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err := apply(flags, content, known, flagOnly); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// apply is ApplyFile for a file's content.
func apply(flags *pflag.FlagSet, content []byte, known, flagOnly []string) error {
	if len(content) > maxFileSize {
		return problem.Newf("check --config", "the file is larger than 1 MiB")
	}

	decoder := yaml.NewDecoder(bytes.NewReader(content))
	var document yaml.Node
	err := decoder.Decode(&document)
	if errors.Is(err, io.EOF) {
		return nil
	}
	if err != nil {
		return problem.New(syntaxFix, err)
	}
	if hasAnotherDocument(decoder) {
		return problem.Newf("remove the --- between them", "the file holds more than one YAML document")
	}

	root := document.Content[0]
	if err := refuseKeys(root, flagOnly); err != nil {
		return err
	}
	return ApplyNode(flags, root, known)
}

// hasAnotherDocument reports whether a second document follows, valid or not. A trailing --- does not count.
func hasAnotherDocument(decoder *yaml.Decoder) bool {
	var next yaml.Node
	if err := decoder.Decode(&next); err != nil {
		return !errors.Is(err, io.EOF)
	}
	return next.Content[0].Tag != nullTag
}

func refuseKeys(root *yaml.Node, flagOnly []string) error {
	for key := range Pairs(root) {
		name := Canonical(key.Value)
		if slices.Contains(flagOnly, name) {
			fix := "give it as --" + name + ", or put a sink's settings under its name in `sinks:`"
			return problem.Newf(fix, "line %d: %q would apply to every command that reads this file", key.Line, name)
		}
	}
	return nil
}

// Pairs iterates over the keys and values of a YAML mapping. It yields nothing for another kind of node.
func Pairs(node *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		if node.Kind != yaml.MappingNode {
			return
		}
		for pair := range slices.Chunk(node.Content, 2) {
			if !yield(pair[0], pair[1]) {
				return
			}
		}
	}
}

// ApplyNode sets each flag that is still unset from a YAML mapping. It refuses unknown and repeated keys.
func ApplyNode(flags *pflag.FlagSet, root *yaml.Node, known []string) error {
	if root.Kind != yaml.MappingNode && root.Tag != nullTag {
		return problem.Newf(syntaxFix, "line %d: this is not a list of settings", root.Line)
	}

	seenOnLine := map[string]int{}
	for key, value := range Pairs(root) {
		name := Canonical(key.Value)
		if !slices.Contains(known, name) {
			return unknownKey(key, known)
		}
		if earlier := seenOnLine[name]; earlier != 0 {
			const cause = "line %d: key %q is set on line %d already"
			return problem.Newf("keep one of them", cause, key.Line, key.Value, earlier)
		}
		seenOnLine[name] = key.Line

		flag := flags.Lookup(name)
		if flag == nil || flag.Changed {
			continue
		}
		if err := setFromNode(flag, value); err != nil {
			return fmt.Errorf("line %d: %s: %w", key.Line, key.Value, err)
		}
	}
	return nil
}

func unknownKey(key *yaml.Node, known []string) error {
	name := Canonical(key.Value)
	suggestion := nearest(name[:min(len(name), maxNameLength)], known)
	fix := fmt.Sprintf("did you mean %q?", strings.ReplaceAll(suggestion, "-", "_"))
	return problem.Newf(fix, "line %d: unknown key %.60q", key.Line, key.Value)
}

// setFromNode hands the whole node to a flag that reads YAML. Any other flag takes a scalar, or a list of them if it
// can be repeated.
func setFromNode(flag *pflag.Flag, node *yaml.Node) error {
	if structured, ok := flag.Value.(yaml.Unmarshaler); ok {
		flag.Changed = true
		return structured.UnmarshalYAML(node)
	}

	values := []*yaml.Node{node}
	if _, repeatable := flag.Value.(pflag.SliceValue); repeatable && node.Kind == yaml.SequenceNode {
		values = node.Content
	}
	for _, value := range values {
		if value.Kind != yaml.ScalarNode {
			return problem.Newf("write it on the key's line", "a single value is expected here")
		}
		if value.Tag == nullTag {
			continue
		}
		if err := setFlag(flag, strings.TrimSpace(value.Value)); err != nil {
			return err
		}
	}
	return nil
}
