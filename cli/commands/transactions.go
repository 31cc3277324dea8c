package commands

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/output"
	"github.com/waltrail/waltrail/cli/timeline"
	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/history"
)

type transactionsResult struct {
	Transactions []*timeline.Transaction `json:"transactions"`
}

func (r transactionsResult) String() string { return output.Transactions(r.Transactions) }

func transactionsCommand(a *cli.App) *cobra.Command {
	var search timeline.Search
	var tables []string
	var period periodFlags
	command := &cobra.Command{
		Use:   "transactions",
		Short: "List transactions by table, time, actor and size, newest first",
		Example: "  waltrail transactions --archive ./archive --table orders " +
			"--from 2026-03-03 --until 2026-03-03 --min-rows 1000",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if search.Tables, err = tablefilter.Parse(tables); err != nil {
				return cli.Usage(err)
			}
			if search.From, search.To, err = period.parse(); err != nil {
				return err
			}
			search.Actor = strings.TrimSpace(search.Actor)
			if search.Limit < 0 {
				return cli.Usagef("give a positive number, or 0 for all", "--limit %d is out of range", search.Limit)
			}

			ctx := command.Context()
			until := moment.Moment{Time: search.To}
			return printFromHistory(ctx, a, until, func(_ store.Store, view *history.View) (transactionsResult, error) {
				found, err := timeline.Transactions(ctx, view, search)
				return transactionsResult{Transactions: found}, err
			})
		},
	}
	flags := command.Flags()
	flags.StringArrayVar(&tables, "table", nil, "count only the changes of tables that match a `pattern`")
	period.add(flags)
	flags.StringVar(&search.Actor, "actor", "", "the `name` of a claimed actor, or of a database user or role")
	flags.Int64Var(&search.MinRows, "min-rows", 0, "the fewest changed rows")
	flags.IntVar(&search.Limit, "limit", 50, "the most to list, or 0 for all")
	return command
}
