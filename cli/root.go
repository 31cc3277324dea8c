// Package cli is what every waltrail program shares: settings, logs, output and exit status.
// The commands are in its subpackages, so that a program links only the steps that it runs.
package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/problem"
)

// Exit statuses.
const (
	exitFailure = 1
	exitUsage   = 2
)

// App holds what every command shares.
type App struct {
	Archive    string
	configFile string
	logLevel   string
	cpuProfile string
	JSON       bool

	// Sources has those other than PostgreSQL that the program can read, by scheme.
	Sources map[string]OpenSource

	lock     objectLock
	tierKeys []string

	Logger   *slog.Logger
	terminal *terminal
	// started means that the command line was understood.
	started bool
}

// usageError is a mistake in the command line, the variables or the configuration file.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usage marks an error as wrong usage.
func Usage(err error) error { return usageError{err} }

// Usagef is Usage for a new error and its fix.
func Usagef(fix, format string, args ...any) error {
	return usageError{problem.Newf(fix, format, args...)}
}

// Main runs a command line, with the commands that define returns, and returns the exit status.
func Main(name string, args []string, define func(*App) []*cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A later signal ends the process at once. Programs such as timeout send the first one twice.
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })

	a := &App{terminal: newTerminal(os.Stderr)}
	root := a.rootCommand(name)
	commands := define(a)
	root.Example = commands[0].Example
	root.AddCommand(append(commands, a.versionCommand())...)
	addCompletions(root)
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	a.EndProgress()
	pprof.StopCPUProfile()
	if err == nil {
		return 0
	}
	status := exitFailure
	if !a.started || errors.As(err, new(usageError)) {
		status = exitUsage
	}
	switch {
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		err = problem.Newf("run it again", "%s was interrupted", command.Name())
	case problem.HasFix(err):
	case status == exitUsage:
		err = problem.Newf(fmt.Sprintf("see `%s --help`", command.CommandPath()), "%s", strings.TrimSpace(err.Error()))
	default:
		err = problem.New(
			"run it again; if this stays, `waltrail doctor` checks the source and the store, and `waltrail verify` the archive",
			err,
		)
	}
	if a.JSON {
		a.newLogger(slog.LevelError).Error("waltrail failed", "error", err)
	} else {
		fmt.Fprintln(a.terminal, "waltrail:", err)
	}
	return status
}

func (a *App) rootCommand(name string) *cobra.Command {
	root := &cobra.Command{
		Use:   name,
		Short: "Keep every change of a database as Parquet",
		Long: `waltrail keeps every committed change of a database as Parquet, in a directory or on S3.
It reads PostgreSQL, MySQL, MariaDB, MongoDB and Debezium's topics.

Each flag can also be a variable (--flush-interval is WALTRAIL_FLUSH_INTERVAL), and most can be keys of the --config file.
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
	flags.Var(
		config.OneOf(&a.logLevel, "debug", "info", "warn", "warning", "error"),
		"log-level",
		"debug, info, warn or error",
	)
	flags.StringVar(&a.cpuProfile, "cpu-profile", "", "write a profile for go tool pprof to this `file`")
	flags.BoolVar(&a.JSON, "json", false, "write results and logs as JSON")
	return root
}

func (a *App) configure(command *cobra.Command) error {
	// Help and the version are not settings, and WALTRAIL_VERSION is a likely name in an install script.
	settings := pflag.NewFlagSet("", pflag.ContinueOnError)
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "help" && flag.Name != "version" && !flag.Hidden {
			settings.AddFlag(flag)
		}
	})
	if err := config.ApplyEnvironment(settings); err != nil {
		return err
	}
	if a.configFile != "" {
		if err := config.ApplyFile(settings, a.configFile, Settings, NotInFile); err != nil {
			return err
		}
	}
	a.Logger = a.newLogger(logLevels[a.logLevel])
	for variable, meant := range config.Mistyped(slices.Concat(Settings, NotInFile, []string{"config"})) {
		a.Logger.Warn("a variable is unknown, and has no effect", "variable", variable, "did_you_mean", meant)
	}
	if a.terminal.interactive && !a.JSON {
		a.terminal.spin(command.Name())
	}
	a.started = true
	if a.cpuProfile == "" {
		return nil
	}
	file, err := os.Create(a.cpuProfile)
	if err != nil {
		return Usage(problem.New("check --cpu-profile", err))
	}
	return pprof.StartCPUProfile(file)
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

// Required refuses a flag that is empty.
func Required(flag, value, example string) error {
	if strings.TrimSpace(value) == "" {
		return Usagef(
			fmt.Sprintf("give it, such as --%s %s, or set %s", flag, example, config.Variable(flag)),
			"--%s is missing",
			flag,
		)
	}
	return nil
}
