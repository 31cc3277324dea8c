// Package cost estimates the monthly bill of the Terraform module with its defaults. docs/deployment.md has the method.
package cost

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
)

// Prices in us-east-1, in dollars.
const (
	fargateMonth  = (0.25*0.03238 + 0.5*0.00356) * month / 3600
	fixedMonth    = 2*1 + 5*0.30 + 11*0.10 // KMS keys, metrics, and the metrics in alarms
	perWrite      = 0.005 / 1000
	perRead       = 0.0004 / 1000
	perGlue       = 1.0 / 1e6
	perMessage    = 0.40 / 1e6
	perSignature  = 0.15 / 10000
	perGBMonth    = 0.023
	perLambdaTime = 0.0000133334 * 1769 / 1024
)

// Times in seconds, and what is assumed about speed and size.
const (
	day, month                             = 86400.0, 730 * 3600.0
	flush, compactEvery, loadEvery         = 5.0, 60.0, 300.0
	heartbeat, schedule, requestsEvery     = 300.0, 900.0, 60.0
	secondsPerRequest, lambdaBytesASecond  = 0.03, 10e6
	compression, batchBytes, batchDaysKept = 4.0, 16 << 20, 7.0
	// Lambda keeps five long polls of 20 s open on each of the four queues.
	idlePolls = 4 * 5 * month / 20
)

// Requests are the calls that some work makes. Writes include listings, which cost the same.
type Requests struct {
	Writes, Reads, Glue, Messages, Signatures float64
}

// Plus adds other so many times.
func (r Requests) Plus(times float64, other Requests) Requests {
	return Requests{
		r.Writes + times*other.Writes,
		r.Reads + times*other.Reads,
		r.Glue + times*other.Glue,
		r.Messages + times*other.Messages,
		r.Signatures + times*other.Signatures,
	}
}

// What each unit of work takes. The deployment's test holds the real functions to these.
var (
	// PerBatch is for writing, compacting and auditing it.
	PerBatch = Requests{Writes: 1, Reads: 3, Messages: 2}
	// PerManifest is for a run of compact and one of audit, and PerFile for each table in it.
	PerManifest = Requests{Writes: 9, Reads: 4, Messages: 6, Signatures: 1}
	PerFile     = Requests{Writes: 1, Reads: 2}
	// PerPlan is for a run of load, and PerLoad for each table that it finds changed.
	PerPlan = Requests{Writes: 4, Reads: 22, Messages: 2}
	PerLoad = Requests{Writes: 15, Reads: 45, Glue: 8, Messages: 3}
)

// Workload is a database's size and changes.
type Workload struct {
	bytes, changes, changedBytes float64
	// tables has each one's changes a second.
	tables []float64
}

// Add adds a table.
func (w *Workload) Add(bytes, changesADay, rowBytes float64) {
	w.bytes += bytes
	w.changes = w.changes + changesADay/day
	w.changedBytes = w.changedBytes + changesADay*rowBytes/day
	w.tables = append(w.tables, changesADay/day)
}

func (w Workload) String() string {
	return fmt.Sprintf(
		"%d tables, %s and %s changes a day",
		len(w.tables),
		humanize.Bytes(uint64(w.bytes)),
		humanize.Comma(int64(w.changes*day)),
	)
}

// Bill is in dollars a month. Storage is as of the first month's end.
type Bill struct {
	Streamer  float64 `json:"streamer"`
	Fixed     float64 `json:"fixed"`
	Requests  float64 `json:"requests"`
	Functions float64 `json:"functions"`
	Storage   float64 `json:"storage"`
	Total     float64 `json:"total"`
}

func (b Bill) String() string {
	return fmt.Sprintf(
		"about $%.0f a month on AWS (streamer $%.2f, keys and alarms $%.2f, requests $%.2f, functions $%.2f, storage $%.2f)",
		b.Total,
		b.Streamer,
		b.Fixed,
		b.Requests,
		b.Functions,
		b.Storage,
	)
}

// busy returns in how many windows of a month something happens, if it comes at random at a rate.
func busy(rate, window float64) float64 { return -math.Expm1(-rate*window) * month / window }

// Monthly returns the bill.
func Monthly(w Workload) Bill {
	batches := max(month/heartbeat, busy(w.changes, flush), w.changedBytes*month/batchBytes)
	manifests := max(month/heartbeat, busy(w.changes, compactEvery))
	streaming := Requests{Writes: month / requestsEvery, Messages: idlePolls}
	functions := Requests{}.Plus(batches, PerBatch).
		Plus(manifests+month/schedule, PerManifest).
		Plus(month/loadEvery+month/schedule, PerPlan)
	for _, rate := range w.tables {
		// Each table is looked at once a day in any case.
		functions = functions.Plus(busy(rate, compactEvery), PerFile).
			Plus(max(month/day, busy(rate, loadEvery)), PerLoad)
	}
	all := streaming.Plus(1, functions)
	b := Bill{
		Streamer: fargateMonth,
		Fixed:    fixedMonth,
		Requests: all.Writes*perWrite + all.Reads*perRead + all.Glue*perGlue + all.Messages*perMessage + all.Signatures*perSignature,
		// Compact, merge, audit and load each pass over every change.
		Functions: ((functions.Writes+functions.Reads+functions.Glue)*secondsPerRequest + 4*w.changedBytes*month/lambdaBytesASecond) * perLambdaTime,
		// The tables are there twice, in history and as current tables. Deleted versions stay for about as long again as the batches.
		Storage: (2*w.bytes + w.changedBytes*(month+2*batchDaysKept*day)) / compression / 1e9 * perGBMonth,
	}
	b.Total = b.Streamer + b.Fixed + b.Requests + b.Functions + b.Storage
	return b
}
