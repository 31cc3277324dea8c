// Package forwardcmd has the flags and the commands that feed sinks. Only it chooses among the services.
package forwardcmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/functions/forward"
	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// Flags are those of a command that forwards.
type Flags struct {
	sinks entries
	lease config.Duration
	// These describe one sink, or choose and adjust one of sinks.
	name  string
	spec  spec
	typed *pflag.FlagSet
}

// Add defines the flags of a command that feeds all configured sinks.
func (f *Flags) Add(flags *pflag.FlagSet) {
	f.lease, f.typed = config.Duration(forward.DefaultLease), f.spec.flags()
	flags.Var(
		&f.sinks,
		"sinks",
		"sinks by name, such as '{search: {to: opensearch://localhost:9200, table: products}}'",
	)
	flags.Var(
		&f.lease,
		"lease",
		"how long a sink waits for a forwarder that was killed; a checkpoint is written three times as often",
	)
}

func (f *Flags) addAll(flags *pflag.FlagSet) {
	f.Add(flags)
	flags.StringVar(
		&f.name,
		"sink",
		"",
		"the `name` of one of --sinks, or of the sink in --to (default after its address)",
	)
	flags.AddFlagSet(f.typed)
}

// entries is the value of --sinks.
type entries []entry

type entry struct {
	name string
	node *yaml.Node
}

// apply fills in what was not typed.
func (e entry) apply(s *spec, typed *pflag.FlagSet) error {
	flags := s.flags()
	node := e.node
	var keys []string
	flags.VisitAll(func(flag *pflag.Flag) {
		keys = append(keys, flag.Name)
		flag.Changed = typed != nil && typed.Lookup(flag.Name).Changed
	})
	if node.Kind == yaml.ScalarNode && node.Tag != "!!null" {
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

// UnmarshalYAML reads the value from the configuration file.
func (es *entries) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode && node.Tag != "!!null" {
		return problem.Newf("write each sink's name, a colon, and then its settings", "these are not sinks by name")
	}
	for pair := range slices.Chunk(node.Content, 2) {
		name, err := checkpoint.CheckName(pair[0].Value)
		if err != nil {
			return fmt.Errorf("line %d: %w", pair[0].Line, err)
		}
		if slices.ContainsFunc(*es, func(e entry) bool { return e.name == name }) {
			return problem.Newf("keep one of them", "line %d: sink %s is there twice", pair[0].Line, name)
		}
		if err := (entry{name, pair[1]}).apply(new(spec), nil); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		*es = append(*es, entry{name, pair[1]})
	}
	return nil
}

func (es *entries) Set(text string) error { return yaml.Unmarshal([]byte(text), es) }
func (*entries) String() string           { return "" }
func (*entries) Type() string             { return "yaml" }

// Sink is one that is ready to be fed.
type Sink struct {
	forward.Options
	// prints means that its events go to standard output.
	prints bool
}

// Sinks returns those that the flags choose.
func (f *Flags) Sinks(a *cli.App) (sinks []Sink, err error) {
	if lease := time.Duration(f.lease); lease < 500*time.Millisecond || lease > time.Hour {
		return nil, cli.Usagef("give one from 500ms to 1h", "--lease %s is out of range", lease)
	}
	if f.name != "" {
		if f.name, err = checkpoint.CheckName(f.name); err != nil {
			return nil, cli.Usage(err)
		}
	}
	chosen := slices.DeleteFunc(
		slices.Clone(f.sinks),
		func(e entry) bool { return e.name != f.name && (f.name != "" || f.spec.to != "") },
	)
	if len(chosen) == 0 && f.spec.to != "" {
		chosen = entries{{f.name, &yaml.Node{Tag: "!!null"}}}
	}
	for _, e := range chosen {
		s := f.spec
		var options forward.Options
		if err = e.apply(&s, f.typed); err == nil {
			options, err = s.options(e.name)
		}
		if err != nil {
			return nil, cli.Usage(fmt.Errorf("%s: %w", strings.TrimSpace("sink "+e.name), err))
		}
		options.Lease = time.Duration(f.lease)
		options.Logger = a.Logger
		sinks = append(sinks, Sink{options, strings.TrimSpace(s.to) == "-"})
	}
	return sinks, nil
}

// chosen is Sinks for a command that needs some, or just one.
func (f *Flags) chosen(a *cli.App, one bool) ([]Sink, error) {
	sinks, err := f.Sinks(a)
	switch {
	case err != nil:
		return nil, err
	case len(sinks) == 0 && f.name != "":
		return nil, cli.Usagef(
			"check --sink and --config, or give its address with --to",
			"no sink is called %s",
			f.name,
		)
	case len(sinks) == 0:
		return nil, cli.Usagef(
			"give one, such as --to kafka://localhost:9092 or --to -, or list sinks in the --config file",
			"there is no sink",
		)
	case one && len(sinks) > 1:
		return nil, cli.Usagef("choose one with --sink", "there are %d sinks", len(sinks))
	}
	return sinks, nil
}

// Each does a job for every sink at once. One that fails holds up no other.
func Each(
	ctx context.Context,
	archive store.Store,
	sinks []Sink,
	job func(*forward.Forwarder, context.Context) (forward.Result, error),
) ([]forward.Result, error) {
	results := make([]forward.Result, len(sinks))
	errs := make([]error, len(sinks))
	var running sync.WaitGroup
	for i, s := range sinks {
		running.Go(func() {
			if results[i], errs[i] = job(forward.New(archive, s.Options), ctx); errs[i] != nil {
				errs[i] = fmt.Errorf("sink %s: %w", s.Name, errs[i])
			}
		})
	}
	running.Wait()
	return results, errors.Join(errs...)
}
