package search

// Versions come from seqs, and each archive counts its seqs from 1. In an index that another archive has filled, our
// writes would lose to its documents without an error. So an index names its archive in the _meta of its mapping.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/problem"
)

// ownerKey is the member of _meta that has the archive's id.
const ownerKey = "waltrail_archive"

const otherIndexFix = "delete the index, or choose another with `topic`"

type mapping struct {
	Meta map[string]json.RawMessage `json:"_meta,omitempty"`
}

// mappingsAnswer has an entry for the index, or for each index of an alias.
type mappingsAnswer map[string]struct{ Mappings mapping }

// acknowledgement is the answer to a change, of which only the status counts.
type acknowledgement struct{}

// Claim implements sink.Claimer.
func (c *cluster) Claim(ctx context.Context, owner sink.Owner, events []*sink.Event) error {
	for _, e := range events {
		index := indexOf(e)
		if c.claimed[index] {
			continue
		}
		if err := c.claimIndex(ctx, owner, index); err != nil {
			return err
		}
		c.claimed[index] = true
	}
	return nil
}

func (c *cluster) claimIndex(ctx context.Context, owner sink.Owner, index string) error {
	indexes, err := c.readOrCreate(ctx, index)
	if err != nil {
		return err
	}
	for name, found := range indexes {
		var archive string
		_ = json.Unmarshal(found.Mappings.Meta[ownerKey], &archive) // an index without one has no owner
		switch archive {
		case owner.Archive:
		case "":
			if err := c.adopt(ctx, owner, name, found.Mappings); err != nil {
				return err
			}
		default:
			return problem.Newf(otherIndexFix, "index %s has been filled by another archive (%.40q)", name, archive)
		}
	}
	return nil
}

// readOrCreate returns the mappings behind a name. It returns none for a name that no index can have, whose events
// the bulk request then rejects.
func (c *cluster) readOrCreate(ctx context.Context, index string) (mappingsAnswer, error) {
	path := url.PathEscape(index)
	indexes, err := call[mappingsAnswer](ctx, c, http.MethodGet, path+"/_mapping", nil)
	if errors.Is(err, errNotFound) {
		// A bad request means that the name is invalid, or that someone else has just created the index.
		_, err = call[acknowledgement](ctx, c, http.MethodPut, path, nil)
		if err != nil && !errors.Is(err, errBadRequest) {
			return nil, err
		}
		indexes, err = call[mappingsAnswer](ctx, c, http.MethodGet, path+"/_mapping", nil)
	}
	if errors.Is(err, errNotFound) || errors.Is(err, errBadRequest) {
		return nil, nil
	}
	return indexes, err
}

// adopt gives an owner to an index that has none, unless it has documents which that owner cannot have sent.
func (c *cluster) adopt(ctx context.Context, owner sink.Owner, index string, present mapping) error {
	path := url.PathEscape(index)
	query := fmt.Appendf(nil, `{"query": {"range": {"__seq": {"gt": %d}}}}`, owner.SentUpTo)
	foreign, err := call[struct{ Count int64 }](ctx, c, http.MethodPost, path+"/_count", query)
	if err != nil {
		return err
	}
	if foreign.Count > 0 {
		return problem.Newf(otherIndexFix, "index %s has been filled by another archive or sink", index)
	}

	// The new _meta replaces the whole of the old one.
	claimed := mapping{Meta: map[string]json.RawMessage{}}
	maps.Copy(claimed.Meta, present.Meta)
	claimed.Meta[ownerKey], _ = json.Marshal(owner.Archive) // a string cannot fail
	body, err := json.Marshal(claimed)
	if err != nil {
		return err
	}
	_, err = call[acknowledgement](ctx, c, http.MethodPut, path+"/_mapping", body)
	return err
}
