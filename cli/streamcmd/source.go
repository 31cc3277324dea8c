package streamcmd

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/connect/secrets"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/postgres"
)

// SourceFlags choose the database and what is captured from it.
type SourceFlags struct {
	postgres.Options
	eventTrigger, iam        bool
	secret, rootCA, registry string
	keys                     cli.KeyFlags
}

// AddConnection defines the flags that reach the slot.
func (f *SourceFlags) AddConnection(flags *pflag.FlagSet) {
	flags.StringVar(
		&f.URL,
		"source",
		"",
		"the `URL` of a postgres, mysql or mongodb database or of kafka topics, or PostgreSQL's keyword string",
	)
	flags.StringVar(&f.registry, "source-registry", "", "the `URL` of the schema registry, for topics in Avro")
	flags.StringVar(&f.Standby, "standby", "", "the `URL` of a standby (16 or later) to stream and copy from")
	flags.StringVar(
		&f.secret,
		"source-secret",
		"",
		"the name or `ARN` of the secret in Secrets Manager that has the password",
	)
	flags.BoolVar(&f.iam, "source-iam", false, "sign in with RDS IAM authentication")
	flags.StringVar(
		&f.rootCA,
		"source-ca",
		"",
		"demand TLS, verified against the certificates in this `PEM` file or text",
	)
	flags.StringVar(&f.Slot, "slot", "", "the replication slot's `name` (default waltrail_<database>)")
}

// AddCapture defines those too, and the ones that say what is captured.
func (f *SourceFlags) AddCapture(flags *pflag.FlagSet) {
	f.AddConnection(flags)
	flags.StringArrayVar(
		&f.Include,
		"include",
		nil,
		"capture only tables that match a `pattern` such as public.orders or 'sales.*'",
	)
	flags.StringArrayVar(&f.Exclude, "exclude", nil, "leave out tables that match a `pattern`")
	flags.BoolVar(&f.eventTrigger, "event-trigger", true, "install the event trigger, if the role may")
	flags.BoolVar(
		&f.SessionTrigger,
		"session-trigger",
		false,
		"add a trigger to each table that records the database user, application and address",
	)
	f.Tables = tableconfig.Flag(flags)
	f.keys.Add(flags)
	f.MaxValueSize = streamer.DefaultMaxValueSize
	flags.Var((*config.Size)(&f.MaxValueSize), "max-value-size", "refuse a value whose text is larger than this")
	flags.IntVar(
		&f.MaxTables,
		"max-tables",
		streamer.DefaultMaxTables,
		"refuse to start with more tables and partitions than this",
	)
}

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

// With runs an action on the database that the flags name.
func (f *SourceFlags) With(ctx context.Context, a *cli.App, action func(cli.Source) error) (err error) {
	if err := cli.Required("source", f.URL, "postgres://user@localhost/shop"); err != nil {
		return err
	}
	if f.MaxTables < 0 {
		return cli.Usagef("give a positive number", "--max-tables %d is out of range", f.MaxTables)
	}
	if f.CopyRate != 0 && f.CopyRate < 1000 {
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
	source, err := f.open(a)
	if err != nil {
		return cli.Usage(err)
	}
	defer source.Close()
	return action(source)
}

func (f *SourceFlags) open(a *cli.App) (cli.Source, error) {
	switch scheme := cli.Scheme(f.URL); {
	case scheme == "":
		return postgres.New(f.Options)
	case a.Sources == nil:
		return nil, problem.Newf(
			"use the image that `make dist SOURCES=all` builds",
			"this program reads only PostgreSQL, not %.20s",
			scheme,
		)
	case a.Sources[scheme] == nil:
		return nil, problem.Newf(
			"start it with postgres://, mysql://, mongodb:// or kafka://",
			"--source has the unknown scheme %.20q",
			scheme,
		)
	case f.Standby != "" || f.SessionTrigger:
		return nil, problem.Newf("leave them out", "--standby and --session-trigger are for PostgreSQL")
	default:
		return a.Sources[scheme](f.SourceOptions, f.registry)
	}
}

// WithPostgres is With for a job that other sources do not have.
func (f *SourceFlags) WithPostgres(ctx context.Context, a *cli.App, action func(*postgres.Source) error) error {
	return f.With(ctx, a, func(source cli.Source) error {
		if source, isPostgres := source.(*postgres.Source); isPostgres {
			return action(source)
		}
		return cli.Usagef(
			"other sources need no set-up, and go on by themselves after a failover",
			"this command is for PostgreSQL",
		)
	})
}

func initCommand(a *cli.App) *cobra.Command {
	var flags SourceFlags
	var printOnly bool
	command := &cobra.Command{
		Use:   "init",
		Short: "Prepare PostgreSQL: publications, event trigger and replication slot",
		Long: `Prepare the database. "run" does this by itself; use init to do it under another role or ahead of time.
From then on the server keeps its WAL until waltrail has archived it.`,
		Example: `  waltrail init --source postgres://postgres@localhost/shop
  waltrail init --print --source postgres://archiver@db/shop > for-the-administrator.sql`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return flags.WithPostgres(command.Context(), a, func(source *postgres.Source) error {
				if printOnly {
					return cli.PrintResult(a, cli.Script{SQL: source.Script()})
				}
				return source.Init(command.Context())
			})
		},
	}
	flags.AddCapture(command.Flags())
	command.Flags().BoolVar(&printOnly, "print", false, "print the SQL instead of running it")
	return command
}

func teardownCommand(a *cli.App) *cobra.Command {
	var flags SourceFlags
	command := &cobra.Command{
		Use:   "teardown",
		Short: "Undo init; the archive is not touched",
		Long: `Remove the replication slot, the event trigger and the publications.
Changes that are not archived yet are given up; a later run records that as a gap.`,
		Example: "  waltrail teardown --source postgres://postgres@localhost/shop",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return flags.WithPostgres(
				command.Context(),
				a,
				func(source *postgres.Source) error { return source.Teardown(command.Context()) },
			)
		},
	}
	flags.AddConnection(command.Flags())
	return command
}
