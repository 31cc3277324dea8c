package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/safetext"
)

// Exit statuses other than 0.
const (
	exitFailure = 1
	exitUsage   = 2
)

// usageError is a mistake in the command line, the variables or the configuration file.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usage marks an error as wrong usage, so that the program exits with status 2.
func Usage(err error) error { return usageError{error: err} }

// Usagef is Usage for a new error. As in problem.Newf, the fix comes first, and then the formatted cause.
func Usagef(fix, format string, args ...any) error {
	return Usage(problem.Newf(fix, format, args...))
}

// Required returns a usage error if a flag's value is blank. The message offers example as a value.
func Required(flag, value, example string) error {
	if strings.TrimSpace(value) != "" {
		return nil
	}
	fix := fmt.Sprintf("give it, such as --%s %s, or set %s", flag, example, config.Variable(flag))
	return Usagef(fix, "--%s is missing", flag)
}

// reportFailure prints a command's error together with a next step, and returns the exit status.
func (a *App) reportFailure(ctx context.Context, command *cobra.Command, err error) int {
	status := exitFailure
	if !a.configured || errors.As(err, new(usageError)) {
		status = exitUsage
	}

	switch {
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		err = problem.Newf("run it again", "%s was interrupted", command.Name())
	case problem.HasFix(err):
		// It names its next step already.
	case status == exitUsage:
		fix := fmt.Sprintf("see `%s --help`", command.CommandPath())
		err = problem.Newf(fix, "%s", strings.TrimSpace(err.Error()))
	default:
		const fix = "run it again; if this stays, `waltrail doctor` checks the source and the store, " +
			"and `waltrail verify` the archive"
		err = problem.New(fix, err)
	}

	if a.JSON {
		a.newLogger(slog.LevelError).Error("waltrail failed", "error", err)
	} else {
		fmt.Fprintln(a.terminal, "waltrail:", a.errorText(err))
	}
	return status
}

// errorText keeps an error on one line, since a line break in it may be a name's. One from before the command has
// started, such as a list of similar commands, can have no name from the source.
func (a *App) errorText(err error) string {
	if !a.configured {
		return strings.ReplaceAll(err.Error(), "\t", "  ")
	}
	return safetext.Line(err.Error())
}
