package mysqldb

import (
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/mysql/mysqlddl"
)

func (r *catalogReader) readForeignKeys() error {
	const isForeignKey = " AND REFERENCED_TABLE_NAME IS NOT NULL"
	children := map[*capture.Layout]bool{}
	err := r.eachRow("1", "KEY_COLUMN_USAGE", isForeignKey, func(t *capture.Layout, _ []string) { children[t] = true })
	if err != nil {
		return err
	}
	for t := range children {
		if t.ForeignKeys, err = r.foreignKeysOf(t.Name); err != nil {
			return err
		}
		if err := r.addIndirectCascades(t); err != nil {
			return err
		}
	}
	return nil
}

// addIndirectCascades records the cascades that reach a table through parents that are not captured.
func (r *catalogReader) addIndirectCascades(t *capture.Layout) error {
	var seen []change.Name
	for queue := slices.Clone(t.ForeignKeys); len(queue) > 0; queue = queue[1:] {
		parent := queue[0].Parent
		if !queue[0].Acts() || r.isCaptured(parent) || slices.Contains(seen, parent) {
			continue
		}
		seen = append(seen, parent)

		keys, err := r.foreignKeysOf(parent)
		if err != nil {
			return err
		}
		for _, key := range keys {
			if key.Acts() {
				t.Cascades = append(t.Cascades, key.Opaque())
			}
		}
		queue = append(queue, keys...)
	}
	return nil
}

func (r *catalogReader) isCaptured(name change.Name) bool {
	return name.Schema == r.server.Database && r.tables[name.Name] != nil && r.refused[name.Name] == ""
}

// foreignKeysOf parses a table's definition. MariaDB shows that to any reader, but the rules of a foreign key in
// information_schema only to a user who may write the table. A table that is gone or hidden has no keys.
func (r *catalogReader) foreignKeysOf(table change.Name) ([]capture.ForeignKey, error) {
	rows, err := r.conn.query("SHOW CREATE TABLE " + Identifier(table.Schema) + "." + Identifier(table.Name))
	switch Code(err) {
	case mysql.ER_NO_SUCH_TABLE, mysql.ER_BAD_DB_ERROR, mysql.ER_TABLEACCESS_DENIED_ERROR:
		return nil, nil
	}
	if err != nil {
		return nil, err
	}

	definition := rows[0][1]
	keys := mysqlddl.ForeignKeys(definition, table.Schema)
	r.server.FoldParents(capture.KeyChanges{Added: keys})
	return keys, nil
}

// FoldParents applies FoldName to the parents of new foreign keys, in place.
func (s *Server) FoldParents(keys capture.KeyChanges) {
	fold := func(parent *change.Name) {
		parent.Schema = s.FoldName(parent.Schema)
		parent.Name = s.FoldName(parent.Name)
	}
	for i := range keys.Added {
		fold(&keys.Added[i].Parent)
	}
	for i := range keys.Unsure {
		fold(&keys.Unsure[i].Parent)
	}
}
