// Package legalhold keeps the holds that stop erasure and retention.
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

// Hold covers some tables, by id so that it follows renames, or all if it lists none.
type Hold struct {
	Format int       `json:"format"`
	Name   string    `json:"name"`
	Placed time.Time `json:"placed"`
	Tables []int64   `json:"table_ids,omitempty"`
}

var validName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,63}$`)

// CheckName returns a typed name as it is stored.
func CheckName(typed string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(typed))
	if !validName.MatchString(name) {
		return "", problem.Newf(
			"use at most 64 letters, digits, dots, hyphens and underscores, such as case-1234",
			"%.70q cannot name a hold",
			typed,
		)
	}
	return name, nil
}

func key(name string) string { return Folder + name + ".json" }

// Place stores a new hold.
func Place(ctx context.Context, archive store.Store, name string, tables []int64) error {
	content, err := json.Marshal(Hold{store.Format, name, time.Now().UTC(), tables})
	if err == nil {
		err = store.Commit(ctx, archive, key(name), bytes.NewReader(content), nil)
	}
	if errors.Is(err, store.ErrConflict) {
		return problem.Newf("choose another name", "hold %s exists already", name)
	}
	return err
}

// Release deletes a hold.
func Release(ctx context.Context, archive store.Store, name string) error {
	if exists, err := archive.Exists(ctx, key(name)); err != nil {
		return err
	} else if !exists {
		return problem.Newf("`waltrail hold` lists them", "there is no hold %s", name)
	}
	return archive.Delete(ctx, key(name))
}

// Holds are those in force.
type Holds []Hold

// List reads them all. Anything in the folder that cannot be read holds every table.
func List(ctx context.Context, archive store.Store) (Holds, error) {
	holds := Holds{}
	for object, err := range store.Walk(ctx, archive, Folder, "") {
		var content []byte
		if err == nil {
			content, err = store.Read(ctx, archive, object.Key)
		}
		if errors.Is(err, store.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		var hold Hold
		if json.Unmarshal(content, &hold) != nil || store.CheckFormat(hold.Format) != nil {
			hold = Hold{}
		}
		hold.Name = strings.TrimSuffix(strings.TrimPrefix(object.Key, Folder), ".json")
		holds = append(holds, hold)
	}
	return holds, nil
}

// On returns the name of a hold on any of these tables, or "".
func (holds Holds) On(tables ...int64) string {
	for _, hold := range holds {
		if len(hold.Tables) == 0 ||
			slices.ContainsFunc(tables, func(id int64) bool { return slices.Contains(hold.Tables, id) }) {
			return hold.Name
		}
	}
	return ""
}
