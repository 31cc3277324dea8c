// Package cli has what every waltrail program shares: settings, logs, output and exit status.
// Each program in cmd calls Main, which gives its commands an App. The commands themselves are in the subpackages,
// so that a program links only those that it runs.
package cli

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/health/memory"
	"github.com/waltrail/waltrail/internal/problem"
)

// App holds the flags, the logger and the terminal that every command shares.
type App struct {
	// Archive is the value of --archive: a directory, or s3://bucket/prefix.
	Archive string
	// JSON means that results and logs are written as JSON.
	JSON bool
	// Logger is set once the flags are read, before a command runs.
	Logger *slog.Logger

	configFile string
	logLevel   string
	cpuProfile string
	lock       objectLock
	tierKeys   []string

	// args is the command line, without the program's name.
	args     []string
	terminal *terminal
	// configured means that the flags, variables and file were understood. Any error before that is wrong usage.
	configured bool
}

// Main runs a command line, and returns the exit status.
// define returns the program's commands, of which the first supplies the example in the program's help.
func Main(name string, args []string, define func(*App) []*cobra.Command) int {
	memory.Limit()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The first signal cancels ctx, and a later one ends the process at once.
	// There is a second between them because programs such as timeout send the first signal twice.
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })

	a := &App{args: args, terminal: newTerminal(os.Stderr)}
	root := a.rootCommand(name)
	commands := define(a)
	root.Example = commands[0].Example
	root.AddCommand(commands...)
	root.AddCommand(a.versionCommand())
	addCompletions(root)
	root.SetArgs(args)

	command, err := root.ExecuteContextC(ctx)
	a.EndProgress()
	pprof.StopCPUProfile()
	if err != nil {
		return a.reportFailure(ctx, command, err)
	}
	return 0
}

func (a *App) rootCommand(name string) *cobra.Command {
	root := &cobra.Command{
		Use:   name,
		Short: "Keep every change of a database as Parquet",
		Long: `waltrail keeps every committed change of a database as Parquet, in a directory or on S3.
It reads PostgreSQL, MySQL, MariaDB, MongoDB and Debezium's topics.

Each flag can also be a variable (--flush-interval is WALTRAIL_FLUSH_INTERVAL), ` +
			`and most can be keys of the --config file.
Exit status: 0 fine, 1 a failure or a finding, 2 wrong usage.`,
		Version:           Version(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error { return a.configure(command) },
	}
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(config.Canonical(name))
	})

	flags := root.PersistentFlags()
	flags.StringVar(&a.Archive, "archive", "", "the archive: a directory, or s3://bucket/prefix")
	flags.StringVar(&a.configFile, "config", "", "a YAML `file` with values for flags")
	a.logLevel = "info"
	flags.Var(config.OneOf(&a.logLevel, "debug", "info", "warn", "warning", "error"), "log-level",
		"debug, info, warn or error")
	flags.StringVar(&a.cpuProfile, "cpu-profile", "", "write a profile for go tool pprof to this `file`")
	flags.BoolVar(&a.JSON, "json", false, "write results and logs as JSON")
	return root
}

// configure runs before every command. It completes the flags, and starts the logger, the spinner and the profile.
func (a *App) configure(command *cobra.Command) error {
	if err := refuseRepeats(command, a.args); err != nil {
		return err
	}
	if err := a.applySettings(command); err != nil {
		return err
	}

	a.Logger = a.newLogger(logLevels[a.logLevel])
	known := slices.Concat(Settings, NotInFile, []string{"config"})
	for variable, meant := range config.Mistyped(known) {
		a.Logger.Warn("a variable is unknown, and has no effect", "variable", variable, "did_you_mean", meant)
	}
	if a.showsProgress() {
		a.terminal.spin(command.Name())
	}
	a.configured = true

	if a.cpuProfile == "" {
		return nil
	}
	file, err := os.Create(a.cpuProfile)
	if err != nil {
		return Usage(problem.New("check --cpu-profile", err))
	}
	return pprof.StartCPUProfile(file)
}

// commandLineOnly is the annotation that OnlyFromCommandLine sets.
const commandLineOnly = "command-line-only"

// OnlyFromCommandLine keeps variables and the --config file from setting a flag, whose name means something else there.
func OnlyFromCommandLine(flags *pflag.FlagSet, name string) {
	flags.Lookup(name).Annotations = map[string][]string{commandLineOnly: {}}
}

// applySettings fills the flags that the command line left out: first from variables, then from the --config file.
func (a *App) applySettings(command *cobra.Command) error {
	// Help and the version are not settings, and WALTRAIL_VERSION is a likely name in an install script.
	settings := pflag.NewFlagSet("", pflag.ContinueOnError)
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "help" && flag.Name != "version" && !flag.Hidden && flag.Annotations[commandLineOnly] == nil {
			settings.AddFlag(flag)
		}
	})

	if err := config.ApplyEnvironment(settings); err != nil {
		return err
	}
	if a.configFile == "" {
		return nil
	}
	return config.ApplyFile(settings, a.configFile, Settings, NotInFile)
}

var logLevels = map[string]slog.Level{
	"debug":   slog.LevelDebug,
	"info":    slog.LevelInfo,
	"warn":    slog.LevelWarn,
	"warning": slog.LevelWarn,
	"error":   slog.LevelError,
}

func (a *App) newLogger(level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if a.JSON {
		return slog.New(slog.NewJSONHandler(a.terminal, options))
	}
	return slog.New(slog.NewTextHandler(a.terminal, options))
}
