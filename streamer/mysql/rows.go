package mysql

import (
	"cmp"
	"context"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
)

func (f *follower) rows(ctx context.Context, m *tableMap, e *replication.RowsEvent) error {
	op := change.Update
	images := 2
	switch e.Type() {
	case replication.EnumRowsEventTypeInsert:
		op = change.Insert
		images = 1
	case replication.EnumRowsEventTypeDelete:
		op = change.Delete
		images = 1
	}
	var t *capture.Table
	for i := 0; i+images <= len(e.Rows) && m.unreadable == ""; i += images {
		if !f.isNew(m.Name.Name) {
			continue
		}
		if t == nil {
			var err error
			if t, err = f.tableOf(ctx, m); err != nil {
				return err
			} else if t == nil {
				f.session.Doubt(m.Name, "it had rows while it could not be captured")
				break
			}
		}
		if err := f.row(ctx, m, t, op, e.Rows[i:i+images], e.SkippedColumns[i:i+images]); err != nil {
			return err
		}
	}
	if m.unreadable != "" {
		f.session.Doubt(m.Name, m.unreadable)
	}
	switch {
	case op == change.Delete && f.session.HasChildren(m.Name):
		f.session.Cascade(m.Name, nil)
	case op == change.Update && len(e.Rows) == 0:
		f.session.Cascade(m.Name, func(string) bool { return true })
	}
	return nil
}

func (f *follower) row(
	ctx context.Context,
	m *tableMap,
	t *capture.Table,
	op change.Op,
	images [][]any,
	skipped [][]int,
) (err error) {
	f.text = f.text[:0]
	f.old = f.old[:0]
	f.new = f.new[:0]
	if op != change.Insert {
		f.old, err = f.image(ctx, f.old, m, images[0], skipped[0])
	}
	if op != change.Delete && err == nil {
		f.new, err = f.image(ctx, f.new, m, images[len(images)-1], skipped[len(images)-1])
	}
	if err != nil {
		return err
	}
	if isAbsent := func(v change.Value) bool { return v.Presence == change.Absent }; slices.ContainsFunc(
		f.old,
		isAbsent,
	) ||
		slices.ContainsFunc(f.new, isAbsent) {
		f.session.Doubt(m.Name, "the binlog has only a part of some rows, as a session can choose")
		for _, name := range m.Key {
			if at := m.Position(name); op == change.Update && isAbsent(f.new[at]) {
				f.new[at] = f.old[at]
			}
		}
	}
	if op == change.Update && f.session.HasChildren(m.Name) {
		f.session.Cascade(m.Name, func(column string) bool {
			at := slices.IndexFunc(m.Columns, func(c change.Column) bool { return strings.EqualFold(c.Name, column) })
			return at < 0 || !f.old[at].Equal(f.new[at])
		})
	}
	return f.session.Row(t, op, f.old, f.new)
}

// image takes the library's values, which are untyped.
func (f *follower) image(
	ctx context.Context,
	row change.Row,
	m *tableMap,
	values []any,
	skipped []int,
) (_ change.Row, err error) {
	row = row.Blank(len(m.fields))
	for i := range m.fields {
		fd := &m.fields[i]
		start := len(f.text)
		switch value := values[fd.at].(type) {
		case nil:
			if !slices.Contains(skipped, fd.at) {
				row[i].Presence = change.Null
			}
			continue
		case *replication.JsonDiff:
			continue
		case string:
			f.text, err = fd.appendText(ctx, f.text, value)
		case []byte:
			f.text, err = fd.appendText(ctx, f.text, string(value))
		case float32:
			f.text = fd.AppendFloat(f.text, float64(value))
		case float64:
			f.text = fd.AppendFloat(f.text, value)
		default:
			if number := reflect.ValueOf(value); number.CanInt() {
				f.text, err = fd.appendNumber(ctx, f.text, number.Int())
			} else {
				f.text = strconv.AppendUint(f.text, number.Uint(), 10)
			}
		}
		row[i] = change.Text(f.text[start:])
		if err != nil {
			return nil, err
		}
	}
	return row, nil
}

func (fd *field) appendNumber(ctx context.Context, text []byte, number int64) ([]byte, error) {
	switch {
	case fd.mask != 0:
		return strconv.AppendUint(text, uint64(number)&fd.mask, 10), nil
	case fd.Family == "bit":
		return strconv.AppendUint(text, uint64(number), 10), nil
	case fd.Family == "enum" && (number < 1 || number > int64(len(fd.labels))):
		return text, nil
	case fd.Family == "enum":
		return fd.Append(ctx, text, fd.labels[number-1])
	case fd.Family == "set":
		var members string
		for i, label := range fd.labels {
			if number>>i&1 == 0 {
				continue
			} else if members != "" {
				members += fd.comma
			}
			members += label
		}
		return fd.Append(ctx, text, members)
	}
	return strconv.AppendInt(text, number, 10), nil
}

func (fd *field) appendText(ctx context.Context, text []byte, value string) ([]byte, error) {
	if fd.Family == "json" {
		return appendJSON(text, cmp.Or(value, "null")), nil
	}
	return fd.Append(ctx, text, value)
}

// The library escapes these, and the server does not.
var needlessEscapes = map[string]string{
	`\u003c`: "<",
	`\u003e`: ">",
	`\u0026`: "&",
	`\u2028`: "\u2028",
	`\u2029`: "\u2029",
}

// The server breaks a binary value's base64 into lines.
var opaque, base64Line = regexp.MustCompile(`"base64:type\d+:[\w+/=]{77,}"`), regexp.MustCompile(`[^"]{76}`)

// appendJSON spells the library's compact JSON as the server does.
func appendJSON(text []byte, compact string) []byte {
	if strings.Contains(compact, `"base64:type`) {
		compact = opaque.ReplaceAllStringFunc(compact, func(value string) string {
			start := strings.LastIndex(value, ":") + 1
			return value[:start] + strings.Replace(base64Line.ReplaceAllString(value[start:], `$0\n`), `\n"`, `"`, 1)
		})
	}
	for i, quoted := 0, false; i < len(compact); i++ {
		switch b := compact[i]; {
		case b == '\\' && needlessEscapes[compact[i:min(i+6, len(compact))]] != "":
			text = append(text, needlessEscapes[compact[i:i+6]]...)
			i += 5
		case b == '\\' && i+1 < len(compact):
			text = append(text, b, compact[i+1])
			i++
		case !quoted && (b == ',' || b == ':'):
			text = append(text, b, ' ')
		default:
			text = append(text, b)
			quoted = quoted != (b == '"')
		}
	}
	return text
}
