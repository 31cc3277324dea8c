package manifests

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/parquet"
)

// Problem is what is wrong with an object.
type Problem string

// The problems.
const (
	Altered   Problem = "altered"
	Missing   Problem = "missing"
	Reordered Problem = "reordered"
	Foreign   Problem = "foreign"
	Forged    Problem = "forged"
)

// Finding names an object that is not as it should be.
type Finding struct {
	Object  string  `json:"object"`
	Problem Problem `json:"problem"`
	Detail  string  `json:"detail"`
}

// Report is what Verify saw.
type Report struct {
	OK       bool            `json:"ok"`
	Archive  string          `json:"archive"`
	Location string          `json:"location"`
	Source   change.Identity `json:"source"`
	Time     time.Time       `json:"time"`
	Findings []Finding       `json:"findings,omitempty"`
	// Unproved lists what these options and this archive leave open.
	Unproved []string `json:"unproved,omitempty"`

	Manifests      int64 `json:"manifests"`
	Sealed         int64 `json:"sealed"`
	PendingBatches int64 `json:"pending_batches"`
	// Objects and Bytes count the batches and history files that were read.
	Objects int64 `json:"objects"`
	Bytes   int64 `json:"bytes"`
	// Unlisted history files are of a compaction under way, or of a manifest that cannot be read.
	Unlisted []string `json:"unlisted,omitempty"`
	Keys     []KeyUse `json:"keys,omitempty"`

	// The rest is of the period from Since to Until.
	Since         time.Time       `json:"from,omitzero"`
	Until         time.Time       `json:"to,omitzero"`
	Tables        []TableCoverage `json:"tables,omitempty"`
	Epochs        []Epoch         `json:"epochs,omitempty"`
	Gaps          []Event         `json:"gaps,omitempty"`
	Handovers     []Event         `json:"handovers,omitempty"`
	SchemaChanges []SchemaChange  `json:"schema_changes,omitempty"`
	Expiries      []Expiry        `json:"expiries,omitempty"`
	// Erasures and Expired are of any time, since they take changes out of the period.
	Erasures []Erasure `json:"erasures,omitempty"`
	Expired  []Expired `json:"expired,omitempty"`
}

// KeyUse is a run of seals by one key.
type KeyUse struct {
	Fingerprint   string    `json:"fingerprint"`
	Pinned        bool      `json:"pinned"`
	FirstManifest int64     `json:"first_manifest"`
	LastManifest  int64     `json:"last_manifest"`
	FirstTime     time.Time `json:"first_time"`
}

// TableCoverage says how much of a table history holds.
type TableCoverage struct {
	ID   int64       `json:"table_id"`
	Name change.Name `json:"name"`
	// Changes counts the rows of every compaction that reaches into the period.
	Changes    int64  `json:"changes"`
	InsertOnly bool   `json:"insert_only,omitempty"`
	Gone       string `json:"gone,omitempty"`
}

// Epoch is a run of batches in which each starts at the LSN and seq where the last one ended, with no gap.
type Epoch struct {
	Epoch      int64 `json:"epoch"`
	FirstBatch int64 `json:"first_batch"`
	LastBatch  int64 `json:"last_batch"`
	StartLSN   int64 `json:"start_lsn"`
	EndLSN     int64 `json:"end_lsn"`
	FirstSeq   int64 `json:"first_seq"`
	LastSeq    int64 `json:"last_seq"`
}

// SchemaChange is an event with its table's name.
type SchemaChange struct {
	Table change.Name `json:"table"`
	Event
}

// Expiry is a manifest that gave up the batches below Floor, or Files that it had merged.
type Expiry struct {
	Manifest int64     `json:"manifest"`
	Time     time.Time `json:"time"`
	Floor    int64     `json:"floor,omitempty"`
	Files    int       `json:"files,omitempty"`
}

// Expired says from when on a table or partition with a retention can be restored.
type Expired struct {
	ID     int64       `json:"table_id"`
	Name   change.Name `json:"name"`
	Before time.Time   `json:"before"`
}

// coverage gathers the report's account of the period.
type coverage struct {
	descriptions parquet.Bindings
	tables       map[int64]*TableCoverage
	expired      map[int64]time.Time
	// lastCommit and epoch are where the batches so far end.
	lastCommit time.Time
	epoch      int64
}

func newCoverage() coverage {
	return coverage{
		descriptions: parquet.Bindings{},
		tables:       map[int64]*TableCoverage{},
		expired:      map[int64]time.Time{},
	}
}

func (v *verifier) overlaps(first, last time.Time) bool {
	return !last.Before(v.From) && (v.To.IsZero() || !first.After(v.To))
}

func (v *verifier) coverBatch(b Batch) {
	if v.overlaps(v.lastCommit, b.CompleteTime) {
		if n := len(v.Epochs); n == 0 || v.Epochs[n-1].Epoch != b.Epoch || v.Epochs[n-1].LastBatch != b.Number-1 {
			v.Epochs = append(
				v.Epochs,
				Epoch{Epoch: b.Epoch, FirstBatch: b.Number, StartLSN: b.StartLSN, FirstSeq: b.FirstSeq},
			)
			// The batch with a gap starts in the old epoch, and ends where the new one starts.
			if b.Epoch != v.epoch && b.Number > 1 {
				v.Epochs[n].StartLSN = b.EndLSN
			}
		}
		e := &v.Epochs[len(v.Epochs)-1]
		e.LastBatch = b.Number
		e.EndLSN = b.EndLSN
		e.LastSeq = b.LastSeq
	}
	v.lastCommit = b.CompleteTime
	v.epoch = b.Epoch
}

func (v *verifier) cover(m *Manifest) {
	v.Source = m.Source
	for _, d := range m.Descriptions {
		v.descriptions[d.SchemaID] = d
	}
	for _, event := range m.Events {
		if description := v.descriptions.Describe(event.SchemaID); description != nil && event.Is(change.Schema) {
			v.coverSchemaChange(description, event)
		} else if event.Is(change.Gap) && v.overlaps(event.SinceTime, event.Time) {
			v.Gaps = append(v.Gaps, event)
		} else if event.Is(change.Handover) && v.overlaps(event.SinceTime, event.Time) {
			v.Handovers = append(v.Handovers, event)
		}
	}
	v.coverLosses(m)
	firstNew := int64(-1)
	if len(m.Batches) > 0 {
		firstNew = m.Batches[0].FirstSeq
	}
	for _, file := range m.Added {
		if table := v.tables[file.Table]; table != nil && firstNew > 0 && file.FirstSeq >= firstNew &&
			v.overlaps(time.UnixMicro(file.MinTime), time.UnixMicro(file.MaxTime)) {
			table.Changes += file.Rows
		}
	}
	if (m.Floor > 0 || len(m.Purge) > 0) && v.overlaps(m.Created, m.Created) {
		v.Expiries = append(
			v.Expiries,
			Expiry{Manifest: m.Number, Time: m.Created, Floor: m.Floor, Files: len(m.Purge)},
		)
	}
}

func (v *verifier) coverLosses(m *Manifest) {
	if e := m.Erasure; e != nil {
		v.Erasures = append(slices.DeleteFunc(v.Erasures, func(earlier Erasure) bool { return earlier.ID == e.ID }), *e)
	}
	for _, parts := range m.Horizons {
		for part, horizon := range parts {
			v.expired[part] = horizon.Time
		}
	}
}

func (v *verifier) coverSchemaChange(description *change.Table, event Event) {
	if !v.To.IsZero() && event.Time.After(v.To) {
		return
	}
	shown := description.Shown()
	inPeriod := v.overlaps(event.Time, event.Time)
	if inPeriod {
		v.SchemaChanges = append(v.SchemaChanges, SchemaChange{description.Name, event})
	}
	table := cmp.Or(v.tables[shown.ID], &TableCoverage{ID: shown.ID})
	table.Name = shown.Name
	table.InsertOnly = description.InsertOnly || table.InsertOnly && (inPeriod || description.Root != nil)
	v.tables[shown.ID] = table
	if description.Root == nil {
		if table.Gone = event.Gone; table.Gone != "" && !inPeriod {
			delete(v.tables, shown.ID)
		}
	}
}

func (v *verifier) listTables() {
	names := map[int64]change.Name{}
	for _, id := range slices.Sorted(maps.Keys(v.descriptions)) {
		names[v.descriptions[id].ID] = v.descriptions[id].Name
	}
	for _, id := range slices.Sorted(maps.Keys(v.expired)) {
		v.Expired = append(v.Expired, Expired{id, names[id], v.expired[id]})
	}
	for _, id := range slices.Sorted(maps.Keys(v.tables)) {
		v.Tables = append(v.Tables, *v.tables[id])
	}
}
