package streamcmd

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/internal/cli"
	"github.com/waltrail/waltrail/internal/dblogin"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/postgres"
)

// sourceFlags choose the database and what is captured from it.
type sourceFlags struct {
	postgres.Options
	eventTrigger, iam bool
	secret, rootCA    string
}

func (f *sourceFlags) addConnection(flags *pflag.FlagSet) {
	flags.StringVar(&f.URL, "source", "", "the database's `URL`, or a keyword connection string")
	flags.StringVar(&f.secret, "source-secret", "", "the name or `ARN` of the secret in Secrets Manager that has the password")
	flags.BoolVar(&f.iam, "source-iam", false, "sign in with RDS IAM authentication")
	flags.StringVar(&f.rootCA, "source-ca", "", "demand TLS, verified against the certificates in this `PEM` file or text")
	flags.StringVar(&f.Slot, "slot", "", "the replication slot's `name` (default waltrail_<database>)")
}

func (f *sourceFlags) addCapture(flags *pflag.FlagSet) {
	f.addConnection(flags)
	flags.StringArrayVar(&f.Include, "include", nil, "capture only tables that match a `pattern` such as public.orders or 'sales.*'")
	flags.StringArrayVar(&f.Exclude, "exclude", nil, "leave out tables that match a `pattern`")
	flags.BoolVar(&f.eventTrigger, "event-trigger", true, "install the event trigger, if the role may")
}

func (f *sourceFlags) resolveLogin(ctx context.Context) (err error) {
	if strings.Contains(f.rootCA, "-----BEGIN") {
		f.RootCA = []byte(f.rootCA)
	} else if f.rootCA != "" {
		if f.RootCA, err = os.ReadFile(f.rootCA); err != nil {
			return problem.New(err, "check --source-ca")
		}
	}
	switch {
	case f.iam && f.secret != "":
		return problem.Newf("choose one", "--source-iam and --source-secret are both given")
	case f.iam:
		f.Login, err = dblogin.IAM(ctx)
	case f.secret != "":
		f.Login, err = dblogin.Secret(ctx, f.secret)
	}
	return err
}

// withSource runs an action on the database that the flags name.
func withSource(ctx context.Context, a *cli.App, f *sourceFlags, action func(*postgres.Source) error) error {
	if err := cli.Required("source", f.URL, "postgres://user@localhost/shop"); err != nil {
		return err
	}
	f.NoEventTrigger, f.Logger, f.CopyProgress = !f.eventTrigger, a.Logger, a.CopyProgress()
	if err := f.resolveLogin(ctx); err != nil {
		return cli.Usage(err)
	}
	source, err := postgres.New(f.Options)
	if err != nil {
		return cli.Usage(err)
	}
	defer source.Close()
	return action(source)
}

func initCommand(a *cli.App) *cobra.Command {
	var flags sourceFlags
	var printOnly bool
	command := &cobra.Command{
		Use:   "init",
		Short: "Prepare the database: publications, event trigger and replication slot",
		Long: `Prepare the database. "run" does this by itself; use init to do it under another role or ahead of time.
From then on the server keeps its WAL until waltrail has archived it.`,
		Example: `  waltrail init --source postgres://postgres@localhost/shop
  waltrail init --print --source postgres://archiver@db/shop > for-the-administrator.sql`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return withSource(command.Context(), a, &flags, func(source *postgres.Source) error {
				if printOnly {
					return cli.PrintResult(a, cli.Script{SQL: source.Script()})
				}
				return source.Init(command.Context())
			})
		},
	}
	flags.addCapture(command.Flags())
	command.Flags().BoolVar(&printOnly, "print", false, "print the SQL instead of running it")
	return command
}

func teardownCommand(a *cli.App) *cobra.Command {
	var flags sourceFlags
	command := &cobra.Command{
		Use:   "teardown",
		Short: "Undo init; the archive is not touched",
		Long: `Remove the replication slot, the event trigger and the publications.
Changes that are not archived yet are given up; a later run records that as a gap.`,
		Example: "  waltrail teardown --source postgres://postgres@localhost/shop",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return withSource(command.Context(), a, &flags, func(source *postgres.Source) error { return source.Teardown(command.Context()) })
		},
	}
	flags.addConnection(command.Flags())
	return command
}
