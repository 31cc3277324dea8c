package monitor

import (
	"github.com/waltrail/waltrail/internal/health/emf"
	"github.com/waltrail/waltrail/internal/health/vitals"
)

// gauge defines a figure that both CloudWatch and Prometheus get.
type gauge struct {
	cloudWatch string
	// prometheus is the name without the prefix waltrail_.
	prometheus string
	unit       emf.Unit
	help       string
	// hasAlarm makes the figure a CloudWatch metric. The others are only logged, since each metric is billed.
	hasAlarm bool
}

var (
	streaming = gauge{
		cloudWatch: "Streaming",
		prometheus: "streaming",
		unit:       emf.Count,
		help:       "1 while changes are being received.",
	}
	lagSeconds = gauge{
		cloudWatch: "StreamLagSeconds",
		prometheus: "stream_lag_seconds",
		unit:       emf.Seconds,
		help:       "Age of the oldest change that is not in a batch, or time since the connection was lost.",
		hasAlarm:   true,
	}
	copyDoneBytes = gauge{
		cloudWatch: "CopyDoneBytes",
		prometheus: "copy_done_bytes",
		unit:       emf.Bytes,
		help:       "How much of the latest copies is done.",
	}
	copyBytes = gauge{
		cloudWatch: "CopyBytes",
		prometheus: "copy_bytes",
		unit:       emf.Bytes,
		help:       "Size of the latest copies.",
	}
	staleTables = gauge{
		cloudWatch: "TablesOwedACopy",
		prometheus: "stale_tables",
		unit:       emf.Count,
		help:       "Tables and partitions that wait for a copy, and 1 more if any cannot be published.",
	}
	insertOnlyTables = gauge{
		cloudWatch: "InsertOnlyTables",
		prometheus: "insert_only_tables",
		unit:       emf.Count,
		help:       "Tables and partitions whose updates and deletes are not archived.",
	}
	topicRecords = gauge{
		cloudWatch: "TopicRecords",
		prometheus: "topic_records",
		unit:       emf.Count,
		help:       "Records consumed since the archive began.",
	}
	topicDuplicates = gauge{
		cloudWatch: "DuplicateRecords",
		prometheus: "topic_duplicates",
		unit:       emf.Count,
		help:       "Those of them that repeated an earlier one.",
	}
	topicUnreadable = gauge{
		cloudWatch: "UnreadableRecords",
		prometheus: "topic_unreadable",
		unit:       emf.Count,
		help:       "Those of them that were archived raw.",
	}
	lagBytes = gauge{
		cloudWatch: "StreamLagBytes",
		prometheus: "stream_lag_bytes",
		unit:       emf.Bytes,
		help:       "WAL that is not confirmed yet.",
	}
	slotBytes = gauge{
		cloudWatch: "SlotBytes",
		prometheus: "slot_held_bytes",
		unit:       emf.Bytes,
		help:       "WAL that the slot keeps on the server.",
		hasAlarm:   true,
	}
	slotXminAge = gauge{
		cloudWatch: "CatalogXminAge",
		prometheus: "slot_catalog_xmin_age",
		unit:       emf.Count,
		help:       "Transactions for which the slot keeps catalog rows from vacuum.",
	}
	slotSafeBytes = gauge{
		cloudWatch: "SlotSafeBytes",
		prometheus: "slot_safe_bytes",
		unit:       emf.Bytes,
		help:       "WAL that may still be written before the slot is lost.",
	}
	slotSafeSeconds = gauge{
		cloudWatch: "SlotSafeSeconds",
		prometheus: "slot_safe_seconds",
		unit:       emf.Seconds,
		help:       "How long that lasts at the recent rate, if the streamer stops.",
	}
)

// sample is a gauge's value at one moment.
type sample struct {
	gauge
	value float64
}

// samplesOf returns the figures that a reading has.
func samplesOf(r vitals.Reading) []sample {
	var samples []sample
	add := func(g gauge, value float64) {
		samples = append(samples, sample{gauge: g, value: value})
	}

	add(streaming, oneIf(r.Streaming))
	add(lagSeconds, r.Lag.Seconds())
	add(copyDoneBytes, float64(r.CopyDone))
	add(copyBytes, float64(r.CopyTotal))
	add(staleTables, float64(len(r.Stale))+oneIf(r.Uncaptured != ""))
	add(insertOnlyTables, float64(len(r.InsertOnly)))

	if topics := r.Topics; topics != nil {
		add(topicRecords, float64(topics.Records))
		add(topicDuplicates, float64(topics.Duplicates))
		add(topicUnreadable, float64(topics.Unreadable))
	}

	if slot := r.Slot; slot != nil {
		add(lagBytes, float64(slot.LagBytes))
		add(slotBytes, float64(slot.RetainedBytes))
		add(slotXminAge, float64(slot.XminAge))
		if slot.SafeBytes != nil {
			add(slotSafeBytes, float64(*slot.SafeBytes))
		}
		if slot.SafeSeconds != nil {
			add(slotSafeSeconds, *slot.SafeSeconds)
		}
	}
	return samples
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
