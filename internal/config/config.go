// Package config fills in the flags that were not typed: from WALTRAIL_* variables, then from a YAML file.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/waltrail/waltrail/internal/problem"
)

const (
	maxFileSize = 1 << 20
	syntax      = "write one `key: value` on each line, indented with spaces, and put quotes around a value that starts with *"
)

// Variable returns the environment variable that stands for a flag.
func Variable(flag string) string {
	return "WALTRAIL_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Canonical returns the flag that a name means, whatever its letter case or underscores.
func Canonical(name string) string {
	return strings.ToLower(strings.ReplaceAll(strings.TrimSpace(name), "_", "-"))
}

// Nearest returns the candidate that is closest to a mistyped name.
func Nearest(name string, candidates []string) string {
	return slices.MinFunc(candidates, func(a, b string) int {
		return levenshtein.ComputeDistance(name, a) - levenshtein.ComputeDistance(name, b)
	})
}

// Mistyped returns the variables that are nearly those of known flags, each with the right name.
// Others are left alone: Kubernetes names some after a service.
func Mistyped(known []string) map[string]string {
	mistyped := map[string]string{}
	for _, pair := range os.Environ() {
		variable, _, _ := strings.Cut(pair, "=")
		if name, ours := strings.CutPrefix(Canonical(variable), "waltrail-"); ours && len(name) < 60 {
			if flag := Nearest(
				name,
				known,
			); Variable(flag) != variable &&
				levenshtein.ComputeDistance(name, flag) <= len(flag)/5 {
				mistyped[variable] = Variable(flag)
			}
		}
	}
	return mistyped
}

// ApplyEnvironment sets each flag that is still unset from its variable.
func ApplyEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		value := strings.TrimSpace(os.Getenv(Variable(flag.Name)))
		if value != "" && !flag.Changed && err == nil {
			if err = set(flag, value); err != nil {
				err = fmt.Errorf("%s: %w", Variable(flag.Name), err)
			}
		}
	})
	return err
}

func set(flag *pflag.Flag, value string) error {
	if flag.Value.Type() == "bool" {
		var on bool
		if yaml.Unmarshal([]byte(strings.ToLower(value)), &on) != nil && value != "0" && value != "1" {
			return problem.Newf("write true or false", "%.40q is neither", value)
		}
		value = fmt.Sprint(on || value == "1")
	}
	flag.Changed = true
	return flag.Value.Set(value)
}

// ApplyFile sets each flag that is still unset from a YAML file. One file serves every command,
// so it may hold any of the known keys, but no other. The barred ones are flags only.
func ApplyFile(flags *pflag.FlagSet, path string, known, barred []string) error {
	file, err := os.Open(path)
	if err != nil {
		return problem.New("check --config", err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err == nil {
		err = apply(flags, content, known, barred)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func apply(flags *pflag.FlagSet, content []byte, known, barred []string) error {
	if len(content) > maxFileSize {
		return problem.Newf("check --config", "the file is larger than 1 MiB")
	}
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	var document, second yaml.Node
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return problem.New(syntax, err)
	}
	if err := decoder.Decode(&second); !errors.Is(err, io.EOF) && (err != nil || second.Content[0].Tag != "!!null") {
		return problem.Newf("remove the --- between them", "the file holds more than one YAML document")
	}
	root := document.Content[0]
	for pair := range slices.Chunk(root.Content, 2) {
		if name := Canonical(pair[0].Value); root.Kind == yaml.MappingNode && slices.Contains(barred, name) {
			return problem.Newf(
				"give it as --"+name+", or put a sink's settings under its name in `sinks:`",
				"line %d: %q would apply to every command that reads this file",
				pair[0].Line,
				name,
			)
		}
	}
	return ApplyNode(flags, root, known)
}

// ApplyNode is ApplyFile for one mapping of a file.
func ApplyNode(flags *pflag.FlagSet, root *yaml.Node, known []string) error {
	if root.Kind != yaml.MappingNode && root.Tag != "!!null" {
		return problem.Newf(syntax, "line %d: this is not a list of settings", root.Line)
	}
	lines := map[string]int{}
	for pair := range slices.Chunk(root.Content, 2) {
		key := pair[0]
		name := Canonical(pair[0].Value)
		switch {
		case !slices.Contains(known, name):
			return problem.Newf(
				fmt.Sprintf(
					"did you mean %q?",
					strings.ReplaceAll(Nearest(name[:min(len(name), 60)], known), "-", "_"),
				),
				"line %d: unknown key %.60q",
				key.Line,
				key.Value,
			)
		case lines[name] != 0:
			return problem.Newf(
				"keep one of them",
				"line %d: key %q is set on line %d already",
				key.Line,
				key.Value,
				lines[name],
			)
		}
		lines[name] = key.Line
		if flag := flags.Lookup(name); flag != nil && !flag.Changed {
			if err := setFromNode(flag, pair[1]); err != nil {
				return fmt.Errorf("line %d: %s: %w", key.Line, key.Value, err)
			}
		}
	}
	return nil
}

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
		if value.Tag == "!!null" {
			continue
		}
		if err := set(flag, strings.TrimSpace(value.Value)); err != nil {
			return err
		}
	}
	return nil
}
