package streamcmd

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/connect/secrets"
	"github.com/waltrail/waltrail/internal/health/cost"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/postgres"
)

// Source is what the commands need of any source.
type Source interface {
	streamer.Source
	// Examine returns doctor's findings. The workload is nil unless the source has measured one.
	Examine(ctx context.Context) ([]problem.Finding, *cost.Workload)
}

// Openers has a constructor for each source other than PostgreSQL, by its cli.Scheme. A constructor does not connect.
// registry is the URL of a schema registry, which only Kafka uses.
type Openers map[string]func(options streamer.SourceOptions, registry string) (Source, error)

// SourceFlags choose the database and what is captured from it.
type SourceFlags struct {
	// Options serve every source: those other than PostgreSQL get the SourceOptions in them.
	postgres.Options
	// OtherSources is nil in a program that reads only PostgreSQL.
	OtherSources Openers

	eventTrigger bool
	iam          bool
	secret       string
	rootCA       string
	registry     string
	keys         cli.KeyFlags
}

// minCopyRate is in bytes a second. A lower --copy-rate most likely lacks its unit.
const minCopyRate = 1000

// AddConnection defines the flags that are needed to reach the source and its replication slot.
func (f *SourceFlags) AddConnection(flags *pflag.FlagSet) {
	flags.StringVar(&f.URL, "source", "",
		"the `URL` of a postgres, mysql or mongodb database or of kafka topics, or PostgreSQL's keyword string")
	flags.StringVar(&f.registry, "source-registry", "", "the `URL` of the schema registry, for topics in Avro")
	flags.StringVar(&f.Standby, "standby", "", "the `URL` of a standby (16 or later) to stream and copy from")
	flags.StringVar(&f.secret, "source-secret", "",
		"the name or `ARN` of the secret in Secrets Manager that has the password")
	flags.BoolVar(&f.iam, "source-iam", false, "sign in with RDS IAM authentication")
	flags.StringVar(&f.rootCA, "source-ca", "",
		"demand TLS, verified against the certificates in this `PEM` file or text")
	flags.StringVar(&f.Slot, "slot", "", "the replication slot's `name` (default waltrail_<database>)")
}

// AddCapture defines the flags of AddConnection, and those that say what is captured.
func (f *SourceFlags) AddCapture(flags *pflag.FlagSet) {
	f.AddConnection(flags)
	flags.StringArrayVar(&f.Include, "include", nil,
		"capture only tables that match a `pattern` such as public.orders or 'sales.*'")
	flags.StringArrayVar(&f.Exclude, "exclude", nil, "leave out tables that match a `pattern`")
	flags.BoolVar(&f.eventTrigger, "event-trigger", true, "install the event trigger, if the role may")
	flags.BoolVar(&f.SessionTrigger, "session-trigger", false,
		"add a trigger to each table that records the database user, application and address")
	f.Tables = tableconfig.Flag(flags)
	f.keys.Add(flags)
	flags.Var((*config.Size)(&f.MaxValueSize), "max-value-size",
		"the most text in one value or message; more makes a table stale (default 32MiB, or less with little memory)")
	flags.IntVar(&f.MaxTables, "max-tables", streamer.DefaultMaxTables,
		"refuse to start with more tables and partitions than this")
}

// resolveLogin turns --source-ca, --source-iam and --source-secret into the options RootCA and Login.
func (f *SourceFlags) resolveLogin(ctx context.Context) (err error) {
	if strings.Contains(f.rootCA, "-----BEGIN") {
		f.RootCA = []byte(f.rootCA)
	} else if f.rootCA != "" {
		if f.RootCA, err = os.ReadFile(f.rootCA); err != nil {
			return problem.New("check --source-ca", err)
		}
	}
	switch {
	case f.iam && f.secret != "":
		return problem.Newf("choose one", "--source-iam and --source-secret are both given")
	case f.iam:
		f.Login, err = secrets.IAM(ctx)
	case f.secret != "":
		f.Login = secrets.Password(f.secret, "--source-secret")
	}
	return err
}

// With checks the flags, opens the source that they name, and passes it to action. It closes the source afterwards.
func (f *SourceFlags) With(ctx context.Context, a *cli.App, action func(Source) error) (err error) {
	if err := cli.Required("source", f.URL, "postgres://user@localhost/shop"); err != nil {
		return err
	}
	if f.MaxTables < 0 {
		return cli.Usagef("give a positive number", "--max-tables %d is out of range", f.MaxTables)
	}
	if f.CopyRate != 0 && f.CopyRate < minCopyRate {
		return cli.Usagef(
			"give --copy-rate at least 1KB, with its unit, or 0 for no limit",
			"%d bytes a second is too low",
			f.CopyRate,
		)
	}

	f.NoEventTrigger = !f.eventTrigger
	f.Logger = a.Logger
	f.CopyProgress = a.CopyProgress()
	if err := f.resolveLogin(ctx); err != nil {
		return cli.Usage(err)
	}
	if f.Keys, err = f.keys.Open(ctx); err != nil {
		return err
	}

	source, err := f.open()
	if err != nil {
		return cli.Usage(err)
	}
	defer source.Close()
	return action(source)
}

// open makes the source that the URL's scheme calls for.
func (f *SourceFlags) open() (Source, error) {
	switch scheme := cli.Scheme(f.URL); {
	case scheme == "":
		return postgres.New(f.Options)
	case f.OtherSources == nil:
		return nil, problem.Newf(
			"use the image that `make dist SOURCES=all` builds",
			"this program reads only PostgreSQL, not %.20s",
			scheme,
		)
	case f.OtherSources[scheme] == nil:
		return nil, problem.Newf(
			"start it with postgres://, mysql://, mongodb:// or kafka://",
			"--source has the unknown scheme %.20q",
			scheme,
		)
	case f.Standby != "" || f.SessionTrigger:
		return nil, problem.Newf("leave them out", "--standby and --session-trigger are for PostgreSQL")
	case f.Tables.HasInsertOnly():
		return nil, problem.Newf("take it out of --tables, since this source archives every update and delete",
			"the setting insert_only is for PostgreSQL")
	default:
		return f.OtherSources[scheme](f.SourceOptions, f.registry)
	}
}

// WithPostgres is With for a command that only PostgreSQL has. It refuses any other source.
func (f *SourceFlags) WithPostgres(ctx context.Context, a *cli.App, action func(*postgres.Source) error) error {
	return f.With(ctx, a, func(source Source) error {
		if source, isPostgres := source.(*postgres.Source); isPostgres {
			return action(source)
		}
		return cli.Usagef(
			"other sources need no set-up, and go on by themselves after a failover",
			"this command is for PostgreSQL",
		)
	})
}
