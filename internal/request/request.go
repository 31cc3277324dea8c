// Package request lets a command ask a running step for work, wherever that step runs, by storing a small object in the
// archive. A Request asks the streamer for copies, and an Erase asks the compactor to remove changes.
package request

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/store"
)

// Root is the folder of all requests.
const Root = "requests/"

// Folder has the requests to the streamer, which deletes each once a batch has recorded it.
const Folder = Root + "stream/"

// MaxKeys is the most keys of one table that a repair copies one by one.
const MaxKeys = 1000

// Key is the text of a row's key columns.
type Key [][]byte

// Copy asks for a table or partition to be copied again.
type Copy struct {
	Table int64 `json:"table_id"`
	// Differs means that the archive's rows are known to differ from the source's.
	Differs bool `json:"differs,omitempty"`
	// Keys, if set, are the only ones to copy. Their values are those of the columns with the ids in KeyColumns.
	KeyColumns []int32 `json:"key_columns,omitempty"`
	Keys       []Key   `json:"keys,omitempty"`
}

// Request is a stored request to the streamer.
type Request struct {
	Format int    `json:"format"`
	Copies []Copy `json:"copies"`
	// Object is the request's key in the store.
	Object string `json:"-"`
}

// newID returns the time and a random suffix, so that ids sort by age.
func newID() string {
	now := time.Now().UTC().Format("20060102T150405Z")
	return fmt.Sprintf("%s-%.8s", now, strings.ToLower(rand.Text()))
}

// Send stores a request for copies, and returns its key in the store.
func Send(ctx context.Context, archive store.Store, copies []Copy) (string, error) {
	content, err := json.Marshal(Request{Format: store.Format, Copies: copies})
	if err != nil {
		return "", err
	}
	key := Folder + newID() + ".json"
	return key, store.Commit(ctx, archive, key, bytes.NewReader(content), nil)
}

// Pending returns the stored requests, oldest first. If some cannot be read, it returns the others along with an error.
func Pending(ctx context.Context, archive store.Store) ([]Request, error) {
	var requests []Request
	var unreadable error
	for object, err := range store.Walk(ctx, archive, Folder, "") {
		if err != nil {
			return requests, err
		}

		r, err := read(ctx, archive, object.Key)
		switch {
		case errors.Is(err, store.ErrNotFound):
			// It has been deleted since it was listed.
		case err != nil:
			unreadable = fmt.Errorf("read %s: %w", object.Key, err)
		default:
			requests = append(requests, r)
		}
	}
	return requests, unreadable
}

func read(ctx context.Context, archive store.Store, key string) (Request, error) {
	content, err := store.Read(ctx, archive, key)
	if err != nil {
		return Request{}, err
	}
	r := Request{Object: key}
	if err := json.Unmarshal(content, &r); err != nil {
		return Request{}, err
	}
	return r, store.CheckFormat(r.Format)
}
