// Package removal says which changes erasure and retention have given up, for the compactor and the auditor alike.
package removal

import (
	"context"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
)

// Rule is what the manifest after a catalog must leave out of the files that it rewrites.
type Rule struct {
	horizons manifests.Horizons
	// request is nil unless an erasure's changes are being removed, which began with manifest begun.
	request *request.Erase
	begun   int64
}

// Read returns the rule as of a catalog, which may change afterwards.
func Read(ctx context.Context, archive store.Store, catalog *manifests.Catalog) (r Rule, err error) {
	r.horizons = manifests.Horizons{}
	for table, parts := range catalog.Horizons {
		r.horizons[table] = maps.Clone(parts)
	}
	e := catalog.Erasing()
	if e == nil || e.Removed != 0 {
		return r, nil
	}
	asked, err := request.ReadErase(ctx, archive, e.ID)
	if err == nil && asked.SHA256 != e.RequestSHA256 {
		err = store.Damaged(request.EraseKey(e.ID), store.ErrAltered)
	}
	if err == nil {
		r.request = asked
		r.begun = e.Begun
	}
	return r, err
}

// Record returns what a manifest says when it begins an erasure.
func Record(asked *request.Erase, manifest int64) *manifests.Erasure {
	e := &manifests.Erasure{
		ID:            asked.ID,
		RequestSHA256: asked.SHA256,
		Batch:         asked.Batch,
		Seq:           asked.Seq,
		Begun:         manifest,
		Tables:        map[int64]manifests.ErasedTable{},
	}
	for id, table := range asked.Tables {
		e.Tables[id] = manifests.ErasedTable{Rows: table.Rows, Live: table.Live, Changes: table.Seqs.Count()}
	}
	return e
}

// Gone reports whether a change is left out. Markers and messages never are.
func (r Rule) Gone(c *change.Change) bool {
	if !c.Op.IsRow() {
		return false
	}
	table := c.Table.Shown().ID
	if h, found := r.horizons[table][c.Table.ID]; found &&
		(c.CopyID == 0 && c.Seq < h.FromSeq || c.CopyID != 0 && c.CopyID < h.CopyID) {
		return true
	}
	return r.request != nil && c.Op != change.Truncate && r.request.Tables[table].Seqs.Within(c.Seq, c.Seq)
}

// Due reports whether a file may still have such changes.
func (r Rule) Due(file manifests.File) bool {
	for _, h := range r.horizons[file.Table] {
		if file.FirstSeq < max(h.FromSeq, h.CopyID) && file.LastSeq > h.SinceSeq && writtenBy(file, h.Manifest) {
			return true
		}
	}
	return r.erases(file)
}

func (r Rule) erases(file manifests.File) bool {
	return r.request != nil && r.request.Tables[file.Table].Seqs.Within(file.FirstSeq, file.LastSeq) &&
		writtenBy(file, r.begun)
}

func writtenBy(file manifests.File, manifest int64) bool {
	number, _ := manifests.WrittenFor(file.Key)
	return number <= manifest
}

// Erased reports whether a catalog has no file left with the changes of the erasure.
func (r Rule) Erased(catalog *manifests.Catalog) bool {
	for _, files := range catalog.Files {
		if slices.ContainsFunc(files, r.erases) {
			return false
		}
	}
	return true
}
