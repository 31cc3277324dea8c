package output

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"github.com/waltrail/waltrail/cli/timeline"
	"github.com/waltrail/waltrail/internal/change"
)

const (
	clockLayout = "2006-01-02 15:04:05.000 UTC"
	// valueWidth is in letters. JSON has whole values.
	valueWidth = 120
)

// Timeline has a line for each change of each row, and under it one for each changed column.
func Timeline(r timeline.Result) string {
	var text strings.Builder
	for i, row := range r.Rows {
		fate := "gone from the source"
		if row.Live {
			fate = "still in the source"
		}
		fmt.Fprintf(&text, "%s, row %d of %d, %s\n", plain(r.Table.String()), i+1, len(r.Rows), fate)
		if len(row.Events) > 0 {
			text.WriteByte('\n')
		}
		for _, e := range row.Events {
			head := fmt.Sprintf("%s  %s", e.Time.Format(clockLayout), e.Op)
			if e.TxID != 0 {
				head += fmt.Sprintf("  tx %d  %s", e.TxID, who(e.Who))
			}
			text.WriteString(strings.TrimSpace(head) + "\n")
			for _, c := range e.Columns {
				fmt.Fprintf(&text, "    %s: %s\n", plain(c.Name), transition(e.Op, c))
			}
		}
		text.WriteByte('\n')
	}
	return strings.TrimSpace(text.String())
}

func transition(op string, c timeline.Column) (text string) {
	switch {
	case op == "update", op == "copy" && c.Old.Presence != change.Absent:
		same := 0
		for same < min(len(c.Old.Text), len(c.New.Text)) && c.Old.Text[same] == c.New.Text[same] {
			same++
		}
		text = value(c.Old, same) + " → " + value(c.New, same)
	case op == "insert", op == "copy":
		text = value(c.New, 0)
	default:
		text = value(c.Old, 0)
	}
	if c.Mask != "" {
		text += " (" + string(c.Mask) + ")"
	}
	return text
}

// value shows a long one from shortly before the byte at which it differs from another.
func value(v timeline.Value, differsAt int) string {
	switch v.Presence {
	case change.Absent:
		return "(unknown)"
	case change.Null:
		return "NULL"
	}
	text := string(v.Text)
	if start := differsAt - valueWidth/4; utf8.RuneCountInString(text) > valueWidth {
		for start > 0 && !utf8.RuneStart(text[start]) {
			start--
		}
		if start > 0 {
			text = "…" + text[start:]
		}
		return fmt.Sprintf("%.*q… (%d bytes)", valueWidth, text, len(v.Text))
	}
	if text == "" || text == "NULL" || text == "(unknown)" || strings.TrimSpace(text) != text ||
		strings.Contains(text, "→") ||
		text[0] == '"' ||
		!utf8.ValidString(text) {
		return strconv.Quote(text)
	}
	return plain(text)
}

// who quotes every claim, so that none can pass for what the database says.
func who(w timeline.Who) string {
	var parts, claims []string
	for _, key := range []string{change.UserKey, change.RoleKey, change.ApplicationKey, change.ClientKey, change.FilterKey} {
		if text := w.Source[key]; text != "" {
			parts = append(parts, key+"="+word(text))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(w.Context)) {
		claims = append(claims, word(key)+"="+strconv.Quote(w.Context[key]))
	}
	if len(claims) > 0 {
		parts = append(parts, "claims "+strings.Join(claims, " "))
	}
	return strings.Join(parts, " ")
}

func word(text string) string {
	if strings.ContainsAny(text, ` ="`) {
		return strconv.Quote(text)
	}
	return plain(text)
}

const tablesShown = 3

// Transactions has a line for each.
func Transactions(transactions []*timeline.Transaction) string {
	if len(transactions) == 0 {
		return "no transaction matches"
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "TX\tCOMMITTED\tROWS\tCHANGES\tWHO")
	for _, t := range transactions {
		var changes []string
		for _, c := range t.Tables[:min(len(t.Tables), tablesShown)] {
			line := plain(c.Name.String())
			for i, count := range []int64{c.Inserts, c.Updates, c.Deletes, c.Truncates} {
				if count > 0 {
					line += fmt.Sprintf(" %d %s", count, []string{"inserted", "updated", "deleted", "truncated"}[i])
				}
			}
			changes = append(changes, line)
		}
		if len(t.Tables) > tablesShown {
			changes = append(changes, fmt.Sprintf("%d more", len(t.Tables)-tablesShown))
		}
		_, _ = fmt.Fprintf(
			table,
			"%d\t%s\t%d\t%s\t%s\n",
			t.ID,
			t.Time.Format(clockLayout),
			t.Rows,
			strings.Join(changes, ", "),
			cmp.Or(who(t.Who), "-"),
		)
	}
	_ = table.Flush()
	return text.String()
}
