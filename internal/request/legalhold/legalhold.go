// Package legalhold stores the legal holds that stop erasure and retention. The hold command places and releases them;
// erase and compact consult them through Holds.
package legalhold

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// Folder has one object for each hold.
const Folder = "legal-holds/"

// Hold is a stored legal hold.
type Hold struct {
	Format int       `json:"format"`
	Name   string    `json:"name"`
	Placed time.Time `json:"placed"`
	// Tables has ids, so that the hold follows renames. If it is empty, the hold covers all tables.
	// It covers their successors too, so those who ask about a table must also name its kin.
	Tables []int64 `json:"table_ids,omitempty"`
}

var validName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,63}$`)

// CheckName validates the name that a user has typed for a hold, and returns it as it is stored.
func CheckName(typed string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(typed))
	if !validName.MatchString(name) {
		const fix = "use at most 64 letters, digits, dots, hyphens and underscores, such as case-1234"
		return "", problem.Newf(fix, "%.70q cannot name a hold", typed)
	}
	return name, nil
}

func key(name string) string { return Folder + name + ".json" }

// Place stores a new hold on the tables with these ids, or with none on all tables.
func Place(ctx context.Context, archive store.Store, name string, tables []int64) error {
	content, err := json.Marshal(Hold{Format: store.Format, Name: name, Placed: time.Now().UTC(), Tables: tables})
	if err != nil {
		return err
	}
	err = store.Commit(ctx, archive, key(name), bytes.NewReader(content), nil)
	if errors.Is(err, store.ErrConflict) {
		return problem.Newf("choose another name", "hold %s exists already", name)
	}
	return err
}

// Release deletes a hold.
func Release(ctx context.Context, archive store.Store, name string) error {
	exists, err := archive.Exists(ctx, key(name))
	if err != nil {
		return err
	}
	if !exists {
		return problem.Newf("`waltrail hold` lists them", "there is no hold %s", name)
	}
	return archive.Delete(ctx, key(name))
}

// Holds are the legal holds in force.
type Holds []Hold

// List reads all holds. To be safe, an object in the folder that is not a valid hold counts as a hold on all tables.
func List(ctx context.Context, archive store.Store) (Holds, error) {
	holds := Holds{}
	for object, err := range store.Walk(ctx, archive, Folder, "") {
		var content []byte
		if err == nil {
			content, err = store.Read(ctx, archive, object.Key)
		}
		if errors.Is(err, store.ErrNotFound) {
			continue // it has been released since it was listed
		}
		if err != nil {
			return nil, err
		}

		hold := parse(content)
		hold.Name = strings.TrimSuffix(strings.TrimPrefix(object.Key, Folder), ".json")
		holds = append(holds, hold)
	}
	return holds, nil
}

// parse returns the zero Hold, which covers all tables, for content that it cannot read.
func parse(content []byte) Hold {
	var hold Hold
	if err := json.Unmarshal(content, &hold); err != nil {
		return Hold{}
	}
	if err := store.CheckFormat(hold.Format); err != nil {
		return Hold{}
	}
	return hold
}

// Covering returns the name of a hold that covers any of these tables, or "" if there is none.
func (holds Holds) Covering(tables ...int64) string {
	for _, hold := range holds {
		isListed := func(id int64) bool { return slices.Contains(hold.Tables, id) }
		if len(hold.Tables) == 0 || slices.ContainsFunc(tables, isListed) {
			return hold.Name
		}
	}
	return ""
}
