// Package cli defines the waltrail command: its flags, help, output and exit status.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// Exit statuses.
const (
	exitFailure = 1
	exitUsage   = 2
)

// app holds what every command shares.
type app struct {
	archive    string
	configFile string
	logLevel   string
	json       bool

	logger   *slog.Logger
	terminal *terminal
	// started means that the command line was understood.
	started bool
}

// usageError is a mistake in the command line, the variables or the configuration file.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(fix, format string, args ...any) error {
	return usageError{problem.Newf(fix, format, args...)}
}

// Main runs the command line and returns the exit status.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A later signal ends the process at once. Programs such as timeout send the first one twice.
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })

	a := &app{terminal: newTerminal(os.Stderr)}
	root := a.rootCommand()
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	status := exitFailure
	if !a.started || errors.As(err, new(usageError)) {
		status = exitUsage
	}
	if !a.started && !problem.IsPermanent(err) {
		err = fmt.Errorf("%s; see `%s --help`", strings.TrimSpace(err.Error()), command.CommandPath())
	}
	if a.json && a.logger != nil {
		a.logger.Error("waltrail failed", "error", err)
	} else {
		fmt.Fprintln(a.terminal, "waltrail:", err)
	}
	return status
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "waltrail",
		Short: "Keep every change of a PostgreSQL database as Parquet",
		Long: `waltrail keeps every committed change of a PostgreSQL database as Parquet, in a directory or on S3.

Each flag can also be a variable (--flush-interval is WALTRAIL_FLUSH_INTERVAL) or a key of the --config file.
Exit status: 0 fine, 1 a failure or a finding, 2 wrong usage.`,
		Example: `  waltrail run --source postgres://user@localhost/shop --archive ./archive
  waltrail query --archive ./archive "SELECT op, count(*) FROM changes GROUP BY op"`,
		Version:           version(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error { return a.configure(command) },
	}
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(config.Canonical(name))
	})
	flags := root.PersistentFlags()
	flags.StringVar(&a.archive, "archive", "", "the archive: a directory, or s3://bucket/prefix")
	flags.StringVar(&a.configFile, "config", "", "a YAML `file` with values for flags")
	flags.StringVar(&a.logLevel, "log-level", "info", "debug, info, warn or error")
	flags.BoolVar(&a.json, "json", false, "write results and logs as JSON")
	root.AddCommand(a.commands()...)
	return root
}

func (a *app) commands() []*cobra.Command {
	return []*cobra.Command{
		a.runCommand(), a.streamCommand(), a.compactCommand(), a.auditCommand(), a.loadCommand(), a.statusCommand(), a.initCommand(), a.teardownCommand(),
		a.queryCommand(), a.restoreCommand(), a.verifyCommand(), a.publicKeyCommand(), a.versionCommand(),
	}
}

func (a *app) configure(command *cobra.Command) error {
	// These two are not settings, and WALTRAIL_VERSION is a likely name in an install script.
	settings := pflag.NewFlagSet("", pflag.ContinueOnError)
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "help" && flag.Name != "version" {
			settings.AddFlag(flag)
		}
	})
	if err := config.ApplyEnvironment(settings); err != nil {
		return err
	}
	if a.configFile != "" {
		if err := config.ApplyFile(settings, a.configFile, fileKeys(command.Root())); err != nil {
			return err
		}
	}
	var level slog.Level
	if level.UnmarshalText([]byte(strings.TrimSuffix(strings.ToLower(a.logLevel), "ing"))) != nil {
		return problem.Newf("use debug, info, warn or error", "%q is not a log level", a.logLevel)
	}
	options := &slog.HandlerOptions{Level: level}
	if a.logger = slog.New(slog.NewTextHandler(a.terminal, options)); a.json {
		a.logger = slog.New(slog.NewJSONHandler(a.terminal, options))
	}
	a.started = true
	return nil
}

func fileKeys(root *cobra.Command) []string {
	var keys []string
	add := func(flag *pflag.Flag) {
		if flag.Name != "help" && flag.Name != "config" {
			keys = append(keys, flag.Name)
		}
	}
	root.PersistentFlags().VisitAll(add)
	for _, command := range root.Commands() {
		command.Flags().VisitAll(add)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func required(flag, value, example string) error {
	if strings.TrimSpace(value) == "" {
		return usagef(fmt.Sprintf("give it, such as --%s %s, or set %s", flag, example, config.Variable(flag)), "--%s is missing", flag)
	}
	return nil
}

func (a *app) openStore(ctx context.Context) (store.Store, error) {
	if err := required("archive", a.archive, "./archive"); err != nil {
		return nil, err
	}
	s, err := store.Open(ctx, a.archive)
	if err != nil {
		return nil, usageError{err}
	}
	return s, nil
}

// openArchive is openStore for commands that need the archive to exist.
func (a *app) openArchive(ctx context.Context) (store.Store, error) {
	s, err := a.openStore(ctx)
	if err != nil {
		return nil, err
	}
	return s, store.CheckArchive(ctx, s)
}

// printResult writes a command's result to standard output, as JSON or as text.
func printResult[T fmt.Stringer](a *app, result T) error {
	if a.json {
		return json.NewEncoder(os.Stdout).Encode(result)
	}
	_, err := fmt.Println(strings.TrimSuffix(result.String(), "\n"))
	return err
}
