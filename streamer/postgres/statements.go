package postgres

import (
	"embed"
	"errors"
	"slices"
	"strconv"
	"strings"

	// This is text/template without method calls. With those the linker keeps every unused method,
	// which would be a quarter of the streamer's size.
	template "github.com/DataDog/datadog-agent/pkg/template/text"

	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/store"
)

//go:embed sql/*.sql
var sqlFiles embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"literal":     pgconnect.Literal,
	"identifier":  pgconnect.Identifier,
	"comment":     strconv.Quote,
	"dollarQuote": pgconnect.DollarQuote,
}).ParseFS(sqlFiles, "sql/*.sql"))

// internalPrefix starts the prefix of every logical message that waltrail writes. None of them is archived.
const internalPrefix = "waltrail.internal:"

// everyTable is an SQL expression for the OIDs of all tables, including partitioned and foreign ones.
const everyTable = "ARRAY(SELECT oid FROM pg_class WHERE relkind IN ('r', 'p', 'f'))"

// statements holds the SQL for one slot and one choice of tables. The templates in sql/ explain each.
type statements struct {
	// inserts and updates are the names of the two publications.
	inserts, updates string

	// These set capture up, and script does all of it.
	key, publications, publishUpdates, trigger, triggerBody, sessionFunction, slot, script string
	// These move an earlier release's set-up to today's.
	beginUpgrade, finishUpgrade, upgradeScript string
	// These remove it.
	stopWatching, teardown string
	// These queries return statements, for Source.fixTables.
	addSchemas, membership, unlistMostTables, addSessionTriggers, dropSessionTriggers string
	// These do too, for Source.fixIdentities.
	identities, formerIdentities string
	// These read the set-up. Watch is an expression.
	installed, readKey, watch string
	// These read the catalog, and describeSome takes an array of OIDs.
	counters, wanted, fingerprint, tableFingerprints, describeAll, describeSome string
}

// templateData is what the templates in sql/ can refer to.
type templateData struct {
	Slot, Role string
	// SlotHash stands for the slot in a name that has no room for it.
	SlotHash string
	// Inserts and Updates name the publications. Next is the successor of Inserts during an upgrade.
	Inserts, Updates, Next string
	Prefix, SessionPrefix  string
	// Include and Exclude are the table patterns, as regular expressions.
	Include, Exclude string
	// InsertOnly has the settings of that name. The first that matches a table counts.
	InsertOnly []insertOnlySetting
	// Tables is an SQL expression for the OIDs of the tables that a query is to look at.
	Tables string
	// These are rendered first, because other templates quote them.
	TriggerBody, Listing, FinishUpgrade string

	// These say what the SQL is rendered for.
	InTrigger, TearingDown bool

	EventTrigger, Session, OnStandby bool
	Settings                         []pgconnect.Setting
}

// insertOnlySetting says whether the tables that a regular expression matches are insert-only.
type insertOnlySetting struct {
	Expression string
	Chosen     bool
}

func insertOnlySettings(tables *tableconfig.Settings) (settings []insertOnlySetting) {
	for _, entry := range slices.Backward(tables.Entries) {
		if entry.InsertOnly != nil && len(entry.Patterns) > 0 {
			settings = append(settings, insertOnlySetting{entry.Patterns.Expression(), *entry.InsertOnly})
		}
	}
	return settings
}

func newStatements(options Options, role string, filter tablefilter.Filter) (statements, error) {
	s := statements{inserts: options.Slot + "_inserts", updates: options.Slot + "_updates"}
	data := templateData{
		Slot:          options.Slot,
		SlotHash:      store.Hash([]byte(options.Slot))[:8],
		Role:          role,
		Inserts:       s.inserts,
		Updates:       s.updates,
		Next:          options.Slot + "_next",
		Prefix:        internalPrefix,
		SessionPrefix: sessionPrefix,
		Include:       filter.Include.Expression(),
		Exclude:       filter.Exclude.Expression(),
		InsertOnly:    insertOnlySettings(options.Tables),
		EventTrigger:  !options.NoEventTrigger,
		Session:       options.SessionTrigger,
		OnStandby:     options.Standby != "",
		Settings:      pgconnect.TextSettings,
	}
	var err error
	renderFor := func(name, tables string) string {
		var text strings.Builder
		data.Tables = tables
		err = errors.Join(err, templates.ExecuteTemplate(&text, name, data))
		return text.String()
	}
	render := func(name string) string { return renderFor(name, everyTable) }

	data.InTrigger = true
	data.TriggerBody = renderFor("trigger body", "targets")
	data.InTrigger = false
	data.Listing = render("listing")
	data.FinishUpgrade = render("finish upgrade body")

	s.key = render("key")
	s.publications = render("publications")
	s.publishUpdates = render("publish updates")
	s.trigger = render("trigger")
	s.triggerBody = data.TriggerBody
	s.sessionFunction = render("session function")
	s.slot = render("slot")
	s.script = render("script")

	s.beginUpgrade = render("begin upgrade")
	s.finishUpgrade = render("finish upgrade")
	s.upgradeScript = render("upgrade script")
	s.stopWatching = render("stop watching")
	s.teardown = render("teardown")

	s.addSchemas = render("add schemas")
	s.membership = render("membership")
	s.unlistMostTables = render("unlist most tables")
	s.addSessionTriggers = render("add session triggers")
	s.dropSessionTriggers = render("drop session triggers")

	s.identities = render("identities")
	data.TearingDown = true
	s.formerIdentities = render("identities")
	data.TearingDown = false

	s.counters = render("counters")
	s.installed = render("installed")
	s.readKey = render("read key")
	s.watch = render("watch")
	s.wanted = render("wanted")
	s.fingerprint = render("fingerprint")
	s.tableFingerprints = render("table fingerprints")
	s.describeAll = render("describe")
	s.describeSome = renderFor("describe", "$1::oid[]")
	return s, err
}
