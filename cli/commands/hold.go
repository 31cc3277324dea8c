package commands

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/request/legalhold"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/rowhistory"
)

type holdResult struct {
	Holds legalhold.Holds `json:"holds"`
}

func (r holdResult) String() string {
	if len(r.Holds) == 0 {
		return "no legal hold is in force"
	}
	var text strings.Builder
	for _, hold := range r.Holds {
		covers := "every table"
		if len(hold.Tables) > 0 {
			covers = fmt.Sprint("the tables with the ids ", hold.Tables)
		}
		fmt.Fprintf(&text, "%s holds %s, since %s\n", hold.Name, covers, hold.Placed.Format(time.RFC3339))
	}
	return text.String()
}

func holdCommand(a *cli.App) *cobra.Command {
	var tables []string
	var release bool
	command := &cobra.Command{
		Use:   "hold [NAME]",
		Short: "Place, release or list legal holds, which stop erasure and retention",
		Example: `  waltrail hold --archive ./archive case-1234 --table users --table orders
  waltrail hold --archive ./archive --release case-1234`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			if release && len(args) == 0 {
				return cli.Usagef("`waltrail hold` lists them", "--release needs a hold's name")
			}
			archive, err := a.OpenArchive(ctx)
			if err == nil && len(args) > 0 {
				err = changeHold(ctx, archive, args[0], tables, release)
			}
			var result holdResult
			if err == nil {
				result.Holds, err = legalhold.List(ctx, archive)
			}
			if err != nil {
				return err
			}
			return cli.PrintResult(a, result)
		},
	}
	command.Flags().StringArrayVar(&tables, "table", nil, "hold only tables that match a `pattern`")
	command.Flags().BoolVar(&release, "release", false, "release the hold")
	return command
}

func changeHold(ctx context.Context, archive store.Store, typed string, tables []string, release bool) error {
	name, err := legalhold.CheckName(typed)
	if err != nil {
		return cli.Usage(err)
	}
	patterns, err := tablefilter.Parse(tables)
	switch {
	case err != nil:
		return cli.Usage(err)
	case release:
		return legalhold.Release(ctx, archive, name)
	case len(patterns) == 0:
		return legalhold.Place(ctx, archive, name, nil)
	}
	view, remove, err := history.OpenComplete(ctx, archive)
	if err != nil {
		return err
	}
	defer remove()
	held, err := view.TablesMatching(patterns)
	if err != nil {
		return err
	}
	var ids []int64
	for _, table := range held {
		ids = append(ids, rowhistory.Family(view, table.ID)...)
	}
	slices.Sort(ids)
	return legalhold.Place(ctx, archive, name, slices.Compact(ids))
}
