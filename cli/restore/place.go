package restore

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/state"
)

const placeTable = "waltrail_restore.place"

// place is how far a table of the target has followed the archive.
type place struct {
	Format int    `json:"format"`
	Target uint32 `json:"target"`
	Seq    int64  `json:"seq"`
	// Filter is a hash of the conditions that chose the rows.
	Filter string `json:"filter"`
	// Shape is a hash of all that changes cannot bring up to date, and Bases says, by part, which copies went into the rows.
	Shape string           `json:"shape"`
	Bases map[int64]string `json:"bases"`
}

func (r *restorer) placeOf(table state.Table, target uint32) place {
	// Names, numbers and texts hold nothing that JSON cannot.
	shape, _ := json.Marshal(struct {
		Name    change.Name
		Columns []change.Column
		Opened  bool
		Erased  int64
	}{table.Name, table.Columns, r.Keys.Has(change.Encrypt), r.view.ErasedAt(table.ID)})
	p := place{
		Format: store.Format,
		Target: target,
		Seq:    r.cut.Seq,
		Shape:  store.Hash(shape),
		Bases:  map[int64]string{},
	}
	if len(r.Where) > 0 && !r.Whole.Match(table.Name) {
		p.Filter = store.Hash(fmt.Appendf(nil, "%q", r.Where))
	}
	for _, part := range table.Parts {
		p.Bases[part.ID] = fmt.Sprint(part.Base.FromSeq, "+", len(part.Base.Pieces))
	}
	return p
}

// leadsTo reports whether the changes since one place make the rows of the next.
func (p place) leadsTo(next place, table state.Table) bool {
	for id, base := range p.Bases {
		if next.Bases[id] != base {
			return false
		}
	}
	for _, part := range table.Parts {
		if p.Bases[part.ID] == "" && (len(part.Base.Pieces) > 0 || part.Base.FromSeq <= p.Seq) {
			return false
		}
	}
	return p.Shape == next.Shape
}

// lockPlaces makes a second follower wait its turn. It leaves out tables that the target has dropped.
func (r *restorer) lockPlaces(ctx context.Context) (map[int64]place, error) {
	var exists bool
	_, err := r.tx.Exec(ctx, "SELECT pg_advisory_xact_lock(hashtext($1))", placeTable)
	if err == nil {
		err = r.tx.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname || '.' || tablename = $1)", placeTable).
			Scan(&exists)
	}
	if err == nil && !exists {
		_, err = r.tx.Exec(
			ctx,
			"CREATE SCHEMA IF NOT EXISTS waltrail_restore; CREATE TABLE "+placeTable+" (archive text, table_id bigint, place jsonb NOT NULL, PRIMARY KEY (archive, table_id))",
		)
	}
	if err != nil {
		return nil, err
	}
	rows, _ := r.tx.Query(
		ctx,
		"SELECT table_id, place FROM "+placeTable+" JOIN pg_class ON oid = (place->>'target')::oid WHERE archive = $1",
		r.view.Archive,
	)
	places := map[int64]place{}
	var id int64
	var stored []byte
	_, err = pgx.ForEachRow(rows, []any{&id, &stored}, func() error {
		var p place
		if err := json.Unmarshal(stored, &p); err != nil {
			return err
		}
		places[id] = p
		return store.CheckFormat(p.Format)
	})
	return places, err
}

func (r *restorer) savePlaces(ctx context.Context, places map[int64]place) error {
	var batch pgx.Batch
	for id, p := range places {
		batch.Queue(
			"INSERT INTO "+placeTable+" VALUES ($1, $2, $3) ON CONFLICT (archive, table_id) DO UPDATE SET place = excluded.place",
			r.view.Archive,
			id,
			p,
		)
	}
	return r.tx.SendBatch(ctx, &batch).Close()
}
