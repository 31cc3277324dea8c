package mongodb

import (
	"context"
	"encoding/hex"
	"errors"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
	"github.com/waltrail/waltrail/internal/connect/mongoconnect"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
)

// The server's error codes.
const (
	codeUnauthorized            = 13
	codeQueryPlanKilled         = 175
	codeSnapshotTooOld          = 239
	codeSnapshotUnavailable     = 246
	codeChangeStreamFatal       = 280
	codeChangeStreamHistoryLost = 286
	codeCollectionUUIDMismatch  = 361
	codeAtlasRefusal            = 8000
	codeUnknownField            = 40415
)

// imagesFix is the next step for a collection that keeps no pre-images and post-images.
const imagesFix = `run db.runCommand({collMod: NAME, changeStreamPreAndPostImages: {enabled: true}})`

// database is the connected source. It implements capture.Database.
type database struct{ *Source }

// explain names a missing role, and returns streamer.ErrOutdated for a read whose collection or snapshot has gone.
func explain(err error) error {
	if mongoconnect.HasCode(err, codeUnauthorized) {
		// The server's message is left out, since it quotes the command.
		return problem.Temporary("give it the role `read` there", errors.New("the user may not read the database"))
	}
	collectionGone := mongoconnect.HasCode(err, codeQueryPlanKilled, codeCollectionUUIDMismatch)
	snapshotGone := mongoconnect.HasCode(err, codeSnapshotTooOld, codeSnapshotUnavailable)
	if collectionGone || snapshotGone {
		return streamer.ErrOutdated
	}
	return err
}

// Visibility returns the visibility window of a read that starts now. It is empty, and ends after the last write that a
// majority of the replica set has, because every read is of what a majority has.
func (d database) Visibility(ctx context.Context) (capture.VisibilityWindow, error) {
	hello, err := d.db.RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Raw()
	if err != nil {
		return capture.VisibilityWindow{}, err
	}
	if _, found := hello.Lookup("setName").StringValueOK(); !found {
		const fix = "start it with --replSet; of a sharded cluster, nothing can be archived"
		return capture.VisibilityWindow{}, problem.Newf(fix, "the server is not a replica set")
	}
	seconds, counter, _ := hello.Lookup("lastWrite", "majorityOpTime", "ts").TimestampOK()
	if seconds == 0 {
		cause := errors.New("a majority of the replica set has no write yet")
		return capture.VisibilityWindow{}, problem.Temporary("check its members", cause)
	}

	lsn := lsnOf(bson.Timestamp{T: seconds, I: counter}) + 1
	d.raiseVisibleLSN(lsn)
	return capture.VisibilityWindow{Visible: lsn, End: lsn}, nil
}

func (d database) raiseVisibleLSN(lsn int64) {
	for {
		current := d.visibleLSN.Load()
		if current >= lsn || d.visibleLSN.CompareAndSwap(current, lsn) {
			return
		}
	}
}

// internalCollection matches the system collections, and the temporary ones that the server fills and then renames.
// The documents of those must not be archived, because no rule applies under the temporary name.
var internalCollection = regexp.MustCompile(
	`^(system\.|tmp\.(agg_out|mr)\.|tmp\w{5}\.(renameCollection|convertToCapped|create))`,
)

// wants reports whether a collection is to be captured.
func (d database) wants(name change.Name) bool {
	return name.Schema == d.name && !internalCollection.MatchString(name.Name) && d.filter.Takes(name)
}

// layout returns the table that a collection is archived as. The UUID tells it from an earlier one of its name.
func (d database) layout(name change.Name, uuid bson.Binary) capture.Layout {
	return capture.Layout{
		Name:        name,
		Columns:     mongodoc.Columns(d.options.Tables.RuledColumns(name)),
		Key:         []string{mongodoc.IDColumn},
		Version:     hex.EncodeToString(uuid.Data),
		Accumulates: true,
	}
}

// ListTables lists the wanted collections.
func (d database) ListTables(ctx context.Context) (capture.TableList, error) {
	collections, err := d.db.ListCollectionSpecifications(ctx, bson.D{})
	slices.SortFunc(collections, func(a, b mongo.CollectionSpecification) int {
		return strings.Compare(a.Name, b.Name)
	})

	var list capture.TableList
	for _, c := range collections {
		name := change.Name{Schema: d.name, Name: c.Name}
		list.AllNames = append(list.AllNames, name)
		if !d.wants(name) || c.Type == "view" {
			continue
		}
		if c.UUID == nil || c.Type != "collection" {
			const reason = "is a time series, which change streams leave out"
			list.Uncaptured = append(list.Uncaptured, change.Uncaptured{Name: name, Reason: reason})
			continue
		}

		layout := d.layout(name, *c.UUID)
		if hasImages, _ := c.Options.Lookup("changeStreamPreAndPostImages", "enabled").BooleanOK(); !hasImages {
			layout.FilterFix = imagesFix
		}
		list.Tables = append(list.Tables, layout)
	}
	return list, explain(err)
}
