package commands

import (
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/undo"
	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/history"
)

type undoResult struct{ undo.Result }

func (r undoResult) String() string { return r.SQL }

// Statements marks the result as SQL.
func (r undoResult) Statements() string { return r.SQL }

// parseTransaction parses --tx, which is ID or ID@LSN. Without an LSN, lsn is 0.
func parseTransaction(text string) (id, lsn int64, err error) {
	if err := cli.Required("tx", text, "4711"); err != nil {
		return 0, 0, err
	}
	invalid := cli.Usagef("give an id from `waltrail transactions`", "--tx %.40q is not a transaction's id", text)

	idText, lsnText, hasLSN := strings.Cut(text, "@")
	id, err = strconv.ParseInt(strings.TrimSpace(idText), 10, 64)
	if err != nil || id <= 0 {
		return 0, 0, invalid
	}
	if !hasLSN {
		return id, 0, nil
	}
	at, err := moment.Parse("lsn:"+lsnText, time.Now())
	if err != nil {
		return 0, 0, invalid
	}
	return id, at.LSN, nil
}

// parseTransactions parses every --tx, of which there must be at least one.
func parseTransactions(texts []string) ([]undo.Transaction, error) {
	if len(texts) == 0 {
		return nil, cli.Required("tx", "", "4711")
	}
	var transactions []undo.Transaction
	for _, text := range texts {
		id, lsn, err := parseTransaction(text)
		if err != nil {
			return nil, err
		}
		transactions = append(transactions, undo.Transaction{ID: id, LSN: lsn})
	}
	return transactions, nil
}

func undoCommand(a *cli.App) *cobra.Command {
	var options undo.Options
	var keyFlags cli.KeyFlags
	var transactions []string
	command := &cobra.Command{
		Use:   "undo",
		Short: "Print the SQL that reverses transactions",
		Long: `Print SQL that reverses only what the transactions changed, and list the rows that were edited since.
With a conflict it writes no script and exits 1, naming the rows; --force leaves those out.
It runs nothing. Read it, and then give it to psql.`,
		Example: `  waltrail undo --archive ./archive --tx 4711 > undo.sql
  psql -v ON_ERROR_STOP=1 -f undo.sql shop`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			ctx := command.Context()
			if options.Transactions, err = parseTransactions(transactions); err != nil {
				return err
			}
			if options.Keys, err = keyFlags.Open(ctx); err != nil {
				return err
			}
			return printFromHistory(ctx, a, anyMoment, func(_ store.Store, view *history.View) (undoResult, error) {
				result, err := undo.Write(ctx, view, options)
				if err == nil && view.Lost != nil {
					a.Logger.Warn("later edits are not known", "reason", view.Lost)
				}
				if len(result.EditedSince)+len(result.Irreversible)+len(result.Notes) > 0 {
					a.Logger.Warn("read the top of the script",
						"edited_since", len(result.EditedSince),
						"irreversible", len(result.Irreversible),
						"notes", len(result.Notes))
				}
				return undoResult{Result: result}, err
			})
		},
	}
	command.Flags().StringSliceVar(&transactions, "tx", nil, "a transaction's `id`, or ID@LSN")
	command.Flags().BoolVar(&options.Force, "force", false, "leave out the conflicts, and what cannot be reversed")
	keyFlags.Add(command.Flags())
	return command
}
