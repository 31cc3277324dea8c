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
			if err != nil {
				return err
			}
			if len(args) > 0 {
				if err := changeHold(ctx, archive, args[0], tables, release); err != nil {
					return err
				}
			}

			holds, err := legalhold.List(ctx, archive)
			if err != nil {
				return err
			}
			return cli.PrintResult(a, holdResult{Holds: holds})
		},
	}
	command.Flags().StringArrayVar(&tables, "table", nil, "hold only tables that match a `pattern`")
	command.Flags().BoolVar(&release, "release", false, "release the hold")
	return command
}

// changeHold releases a legal hold, or places one on the tables that match. With no patterns it covers every table.
func changeHold(ctx context.Context, archive store.Store, typedName string, tables []string, release bool) error {
	name, err := legalhold.CheckName(typedName)
	if err != nil {
		return cli.Usage(err)
	}
	patterns, err := tablefilter.Parse(tables)
	if err != nil {
		return cli.Usage(err)
	}
	if release {
		return legalhold.Release(ctx, archive, name)
	}

	var ids []int64
	if len(patterns) > 0 {
		if ids, err = tablesToHold(ctx, archive, patterns); err != nil {
			return err
		}
	}
	return legalhold.Place(ctx, archive, name, ids)
}

// tablesToHold returns the sorted ids of the tables that match, and of the other tables that have had their rows.
func tablesToHold(ctx context.Context, archive store.Store, patterns tablefilter.Patterns) ([]int64, error) {
	// A lost batch must not keep anyone from protecting the history before it.
	view, removeView, err := history.OpenUpToLoss(ctx, archive)
	if err != nil {
		return nil, err
	}
	defer removeView()

	tables, err := view.TablesMatching(patterns)
	if err != nil {
		return nil, err
	}
	var ids []int64
	for _, table := range tables {
		ids = append(ids, rowhistory.RelatedTables(view, table.ID)...)
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}
