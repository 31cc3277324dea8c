package forwardcmd

import (
	"fmt"
	"slices"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/problem"
)

// yamlNull is the tag of an empty YAML value.
const yamlNull = "!!null"

// sinkEntry is one sink's name and settings in --sinks, or in the configuration file.
type sinkEntry struct {
	name string
	node *yaml.Node
}

// applyTo writes the entry's settings into a spec, except those that were typed as flags. typed may be nil.
func (e sinkEntry) applyTo(s *spec, typed *pflag.FlagSet) error {
	flags := s.flags()
	var keys []string
	flags.VisitAll(func(flag *pflag.Flag) {
		keys = append(keys, flag.Name)
		flag.Changed = typed != nil && typed.Lookup(flag.Name).Changed
	})

	// A bare address is short for {to: address}.
	node := e.node
	if node.Kind == yaml.ScalarNode && node.Tag != yamlNull {
		node = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{{Value: "to"}, node}}
	}
	if err := config.ApplyNode(flags, node, keys); err != nil {
		return err
	}

	if s.to == "" {
		return problem.Newf("give it one, such as `to: kafka://localhost:9092`", "it has no address")
	}
	return nil
}

// sinkEntries is the value of --sinks.
type sinkEntries []sinkEntry

// UnmarshalYAML adds the sinks of a YAML mapping.
func (es *sinkEntries) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode && node.Tag != yamlNull {
		return problem.Newf("write each sink's name, a colon, and then its settings", "these are not sinks by name")
	}
	for pair := range slices.Chunk(node.Content, 2) {
		if err := es.add(pair[0], pair[1]); err != nil {
			return err
		}
	}
	return nil
}

func (es *sinkEntries) add(key, settings *yaml.Node) error {
	name, err := checkpoint.CheckName(key.Value)
	if err != nil {
		return fmt.Errorf("line %d: %w", key.Line, err)
	}
	if slices.ContainsFunc(*es, func(e sinkEntry) bool { return e.name == name }) {
		return problem.Newf("keep one of them", "line %d: sink %s is there twice", key.Line, name)
	}

	// Applying the entry to an empty spec finds unknown keys early, even in a sink that is not chosen.
	entry := sinkEntry{name: name, node: settings}
	if err := entry.applyTo(new(spec), nil); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	*es = append(*es, entry)
	return nil
}

// Set implements pflag.Value.
func (es *sinkEntries) Set(text string) error { return yaml.Unmarshal([]byte(text), es) }

// String implements pflag.Value. It shows nothing, since an address may hold a password.
func (*sinkEntries) String() string { return "" }

// Type implements pflag.Value.
func (*sinkEntries) Type() string { return "yaml" }
