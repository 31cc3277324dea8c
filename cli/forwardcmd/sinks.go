package forwardcmd

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/functions/forward"
	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/config"
)

// The range of --lease.
const (
	minLease = 500 * time.Millisecond
	maxLease = time.Hour
)

// Flags are the flags that choose and describe sinks.
type Flags struct {
	configured sinkEntries
	lease      config.Duration

	// name and spec describe one sink, or choose one of configured and override its settings.
	name string
	spec spec
	// specFlags tells which of spec's settings were typed.
	specFlags *pflag.FlagSet
}

// Add defines the flags of a command that feeds all configured sinks.
func (f *Flags) Add(flags *pflag.FlagSet) {
	f.lease = config.Duration(forward.DefaultLease)
	f.specFlags = f.spec.flags()
	flags.Var(&f.configured, "sinks",
		"sinks by name, such as '{search: {to: opensearch://localhost:9200, table: products}}'")
	flags.Var(&f.lease, "lease",
		"how long a sink waits for a forwarder that was killed; a checkpoint is written three times as often")
}

// addWithSinkSettings is Add for a command that also takes one sink's name and settings as flags.
func (f *Flags) addWithSinkSettings(flags *pflag.FlagSet) {
	f.Add(flags)
	flags.StringVar(&f.name, "sink", "",
		"the `name` of one of --sinks, or of the sink in --to (default after its address)")
	flags.AddFlagSet(f.specFlags)
}

// Sink is a sink whose settings have been checked.
type Sink struct {
	forward.Options
	// usesStdout means that its events go to standard output, where nothing else may then be printed.
	usesStdout bool
}

// Sinks returns the sinks that the flags choose, which may be none.
func (f *Flags) Sinks(a *cli.App) ([]Sink, error) {
	lease := time.Duration(f.lease)
	if lease < minLease || lease > maxLease {
		return nil, cli.Usagef("give one from 500ms to 1h", "--lease %s is out of range", lease)
	}
	if f.name != "" {
		name, err := checkpoint.CheckName(f.name)
		if err != nil {
			return nil, cli.Usage(err)
		}
		f.name = name
	}

	var sinks []Sink
	for _, entry := range f.chosenEntries() {
		sink, err := f.sinkOf(entry)
		if err != nil {
			label := strings.TrimSpace("sink " + entry.name)
			return nil, cli.Usage(fmt.Errorf("%s: %w", label, err))
		}
		sink.Lease = lease
		sink.Logger = a.Logger
		sinks = append(sinks, sink)
	}
	return sinks, nil
}

// chosenEntries returns the entry that --sink names, or else an empty one for --to, or with neither flag all of them.
func (f *Flags) chosenEntries() sinkEntries {
	if f.name == "" && f.spec.to == "" {
		return f.configured
	}
	for _, entry := range f.configured {
		if entry.name == f.name {
			return sinkEntries{entry}
		}
	}
	if f.spec.to != "" {
		return sinkEntries{{name: f.name, node: &yaml.Node{Tag: yamlNull}}}
	}
	return nil
}

// sinkOf combines an entry with the settings that were typed as flags.
func (f *Flags) sinkOf(entry sinkEntry) (Sink, error) {
	combined := f.spec
	if err := entry.applyTo(&combined, f.specFlags); err != nil {
		return Sink{}, err
	}
	options, err := combined.options(entry.name)
	if err != nil {
		return Sink{}, err
	}
	return Sink{Options: options, usesStdout: strings.TrimSpace(combined.to) == "-"}, nil
}

// requireSinks is Sinks for a command that needs at least one.
func (f *Flags) requireSinks(a *cli.App) ([]Sink, error) {
	sinks, err := f.Sinks(a)
	switch {
	case err != nil:
		return nil, err
	case len(sinks) > 0:
		return sinks, nil
	case f.name != "":
		return nil, cli.Usagef("check --sink and --config, or give its address with --to",
			"no sink is called %s", f.name)
	}
	return nil, cli.Usagef(
		"give one, such as --to kafka://localhost:9092 or --to -, or list sinks in the --config file",
		"there is no sink")
}

// sinkName returns the name of the sink that --sink or --to means, or "". That sink need not be configured.
func (f *Flags) sinkName(a *cli.App) (string, error) {
	sinks, err := f.Sinks(a)
	if err != nil {
		return "", err
	}
	if f.spec.to != "" {
		return sinks[0].Name, nil
	}
	return f.name, nil
}
