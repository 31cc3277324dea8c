// Package cost estimates the monthly AWS bill of the Terraform module with its defaults. A caller describes a database
// as a Workload, and Monthly returns its Bill. docs/deployment.md has the method.
package cost

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
)

// All times are in seconds.
const (
	day   = 86400.0
	month = 730 * 3600.0
)

// Prices in us-east-1, in dollars.
const (
	// fargateMonth is for the streamer's 0.25 vCPU and 0.5 GB.
	fargateMonth = (0.25*0.03238 + 0.5*0.00356) * month / 3600
	// fixedMonth is for 2 KMS keys, 5 metrics, and 11 metrics in alarms.
	fixedMonth = 2*1 + 5*0.30 + 11*0.10
	// perLambdaSecond is for a function with 1769 MB.
	perLambdaSecond = 0.0000133334 * 1769 / 1024

	perWrite     = 0.005 / 1000
	perRead      = 0.0004 / 1000
	perGlue      = 1.0 / 1e6
	perMessage   = 0.40 / 1e6
	perSignature = 0.15 / 10000
	perGBMonth   = 0.023
)

// The deployment's defaults.
const (
	flushEvery   = 5.0
	compactEvery = 60.0
	loadEvery    = 300.0
	// heartbeatEvery is how often an idle streamer writes a batch.
	heartbeatEvery = 300.0
	// scheduleEvery is how often the functions run even if nothing wakes them.
	scheduleEvery = 900.0
	// listRequestsEvery is how often the streamer looks for requests.
	listRequestsEvery = 60.0

	batchBytes    = 16 << 20
	batchDaysKept = 7.0
	// idlePolls is for a month in which Lambda keeps five long polls of 20 s open on each of the four queues.
	idlePolls = 4 * 5 * month / 20
)

// Assumptions about speed and size.
const (
	secondsPerRequest  = 0.03
	lambdaBytesASecond = 10e6
	compressionRatio   = 4.0
	// passes is how often the functions go over each change: to compact, merge, audit and load it.
	passes = 4
)

// Requests counts the billed calls that some work makes: to S3, Glue, SQS and KMS. Writes include listings, which cost
// the same.
type Requests struct {
	Writes, Reads, Glue, Messages, Signatures float64
}

// Plus returns r + times × other.
func (r Requests) Plus(times float64, other Requests) Requests {
	return Requests{
		Writes:     r.Writes + times*other.Writes,
		Reads:      r.Reads + times*other.Reads,
		Glue:       r.Glue + times*other.Glue,
		Messages:   r.Messages + times*other.Messages,
		Signatures: r.Signatures + times*other.Signatures,
	}
}

// The calls that each unit of work makes. The deployment's test checks the real functions against them.
var (
	// PerBatch is for writing, compacting and auditing one batch.
	PerBatch = Requests{Writes: 1, Reads: 3, Messages: 2}
	// PerManifest is for a run of compact and one of audit, and PerFile for each table in it.
	PerManifest = Requests{Writes: 9, Reads: 4, Messages: 6, Signatures: 1}
	PerFile     = Requests{Writes: 1, Reads: 2}
	// PerPlan is for a run of load, and PerLoad for each table that it finds changed.
	PerPlan = Requests{Writes: 4, Reads: 22, Messages: 2}
	PerLoad = Requests{Writes: 15, Reads: 45, Glue: 8, Messages: 3}
)

// Workload is a database's size and rate of change.
type Workload struct {
	bytes float64
	// changes and changedBytes are per second.
	changes, changedBytes float64
	// tables has each table's changes per second.
	tables []float64
}

// Add adds a table, given its size, its changes per day, and the size of one row.
func (w *Workload) Add(bytes, changesADay, rowBytes float64) {
	w.bytes += bytes
	w.changes += changesADay / day
	w.changedBytes += changesADay * rowBytes / day
	w.tables = append(w.tables, changesADay/day)
}

// String describes the workload for a report.
func (w Workload) String() string {
	size := humanize.Bytes(uint64(w.bytes))
	changes := humanize.Comma(int64(w.changes * day))
	return fmt.Sprintf("%d tables, %s and %s changes a day", len(w.tables), size, changes)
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

// String describes the bill for a report.
func (b Bill) String() string {
	const format = "about $%.0f a month on AWS " +
		"(streamer $%.2f, keys and alarms $%.2f, requests $%.2f, functions $%.2f, storage $%.2f)"
	return fmt.Sprintf(format, b.Total, b.Streamer, b.Fixed, b.Requests, b.Functions, b.Storage)
}

// Monthly estimates the bill for a workload.
func Monthly(w Workload) Bill {
	streamerCalls := Requests{Writes: month / listRequestsEvery, Messages: idlePolls}
	functionCalls := w.functionCalls()

	b := Bill{
		Streamer:  fargateMonth,
		Fixed:     fixedMonth,
		Requests:  streamerCalls.Plus(1, functionCalls).price(),
		Functions: w.functionSeconds(functionCalls) * perLambdaSecond,
		Storage:   w.storedGB() * perGBMonth,
	}
	b.Total = b.Streamer + b.Fixed + b.Requests + b.Functions + b.Storage
	return b
}

func (r Requests) price() float64 {
	return r.Writes*perWrite + r.Reads*perRead + r.Glue*perGlue + r.Messages*perMessage + r.Signatures*perSignature
}

// functionCalls returns the calls that the functions make in a month.
func (w Workload) functionCalls() Requests {
	batches := max(month/heartbeatEvery, busyWindows(w.changes, flushEvery), w.changedBytes*month/batchBytes)
	manifests := max(month/heartbeatEvery, busyWindows(w.changes, compactEvery))

	var calls Requests
	calls = calls.Plus(batches, PerBatch)
	calls = calls.Plus(manifests+month/scheduleEvery, PerManifest)
	calls = calls.Plus(month/loadEvery+month/scheduleEvery, PerPlan)
	for _, rate := range w.tables {
		// Even an idle table is looked at once a day.
		loads := max(month/day, busyWindows(rate, loadEvery))
		calls = calls.Plus(busyWindows(rate, compactEvery), PerFile)
		calls = calls.Plus(loads, PerLoad)
	}
	return calls
}

// functionSeconds returns how long the functions run in a month: waiting for calls, and working through changes.
func (w Workload) functionSeconds(calls Requests) float64 {
	waiting := (calls.Writes + calls.Reads + calls.Glue) * secondsPerRequest
	working := passes * w.changedBytes * month / lambdaBytesASecond
	return waiting + working
}

// storedGB returns the archive's size after a month.
func (w Workload) storedGB() float64 {
	// Each table is there twice: in history and in the warehouse.
	tables := 2 * w.bytes
	// History has the month's changes. The batches have the latest again, and stay twice as long as they are kept,
	// because S3 keeps the deleted versions.
	changes := w.changedBytes * (month + 2*batchDaysKept*day)
	return (tables + changes) / compressionRatio / 1e9
}

// busyWindows returns how many of a month's windows have at least one event, if events come at random (as a Poisson
// process) at a rate per second.
func busyWindows(rate, window float64) float64 {
	chance := -math.Expm1(-rate * window)
	return chance * month / window
}
