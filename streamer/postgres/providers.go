package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
)

// provider is a company that hosts PostgreSQL, where nobody is a superuser and each fix goes another way.
// It only chooses the words of a message: what a role may do is always found out by trying.
// docs/hosts.md describes each.
type provider struct {
	name string
	// A server is the provider's if it has this role, or knows this setting.
	role, setting string

	// logicalFix turns logical decoding on.
	logicalFix string
	// replicationGrant lets a role replicate. It has a %s for the role.
	replicationGrant string
	// administrator is who can run the output of init --print.
	administrator string
	// settingsPlace is where the server's settings are changed. It is empty where ALTER SYSTEM does that.
	settingsPlace string
	pitfalls      []pitfall
}

// pitfall is something that a provider does, and that the server's catalog does not show.
type pitfall struct{ detail, fix string }

// selfHosted stands for every server that is no known provider's.
var selfHosted = provider{
	logicalFix:       "run ALTER SYSTEM SET wal_level = logical and restart the server",
	replicationGrant: "ALTER ROLE %s REPLICATION",
	administrator:    "a superuser",
}

var providers = []provider{
	{
		name:             "Amazon RDS or Aurora",
		role:             "rds_superuser",
		setting:          "rds.logical_replication",
		logicalFix:       "set rds.logical_replication = 1 in the (cluster) parameter group and reboot",
		replicationGrant: "GRANT rds_replication TO %s",
		administrator:    "the master user",
		settingsPlace:    "the parameter group",
		pitfalls: []pitfall{
			{
				detail: "a major upgrade demands that event triggers are dropped first",
				fix:    "drop waltrail's once the writers have stopped, and run `waltrail handover` afterwards",
			},
			{
				detail: "AWS says that the blue side of a blue/green deployment cannot be a logical publisher",
				fix:    "if it refuses to create one, run `waltrail teardown` first, which means a gap",
			},
		},
	},
	{
		name:             "Supabase",
		role:             "supabase_admin",
		setting:          "supautils.reserved_roles",
		logicalFix:       "Supabase has it on by default, so take back the project's own setting of wal_level",
		replicationGrant: "connect as postgres, or as postgres run ALTER ROLE %s REPLICATION",
		administrator:    "the role postgres",
		settingsPlace:    "the project's Postgres configuration",
		pitfalls: []pitfall{
			{
				detail: "the schema auth holds password hashes and tokens",
				fix:    "leave it out with --exclude 'auth.*', or give those columns privacy rules",
			},
			{
				detail: "event triggers do not fire for Supabase's own roles, or for CREATE EXTENSION",
				fix:    "capture only your own schemas with --include; other changes are found late, by polling",
			},
		},
	},
	{
		name:             "Neon",
		role:             "neon_superuser",
		setting:          "neon.tenant_id",
		logicalFix:       "turn logical replication on in the project's settings",
		replicationGrant: "connect as the project's owner role, or as that run ALTER ROLE %s REPLICATION",
		administrator:    "the project's owner role",
		settingsPlace:    "the project's settings",
		pitfalls: []pitfall{
			{
				detail: "a slot is removed after about 40 hours without a streamer, and when its branch is restored",
				fix:    "run waltrail at least once a day; a lost slot means a gap and new copies",
			},
			{
				detail: "a running streamer keeps the database from scaling to zero",
				fix:    "if that costs too much, schedule `waltrail run --once` instead",
			},
		},
	},
	{
		name:             "Google Cloud SQL",
		role:             "cloudsqlsuperuser",
		setting:          "cloudsql.logical_decoding",
		logicalFix:       "set the database flag cloudsql.logical_decoding = on, which restarts the instance",
		replicationGrant: "ALTER ROLE %s REPLICATION",
		administrator:    "a member of cloudsqlsuperuser",
		settingsPlace:    "the instance's database flags",
	},
	{
		name:             "Azure Database for PostgreSQL",
		role:             "azure_pg_admin",
		setting:          "azure.extensions",
		logicalFix:       "set the server parameter wal_level = logical and restart the server",
		replicationGrant: "ALTER ROLE %s REPLICATION",
		administrator:    "the server's administrator",
		settingsPlace:    "the server parameters",
		pitfalls: []pitfall{
			{
				detail: "a slot that nobody reads is dropped as the disk fills",
				fix:    "keep waltrail running, and alert on its lag; a lost slot means a gap and new copies",
			},
			{
				detail: "a failover can lose the slot",
				fix:    "with high availability, turn the extension pg_failover_slots on",
			},
		},
	},
	{
		name:             "Heroku Postgres",
		role:             "heroku_admin",
		logicalFix:       "Heroku offers no logical replication, so move the database to a host that does",
		replicationGrant: "Heroku lets no role replicate, so move the database to a host where %s may",
		administrator:    "Heroku's support",
		settingsPlace:    "the database's settings",
	},
}

// findProvider returns who hosts the server. Since that only words a message, a failure counts as self-hosted.
func (s *server) findProvider(ctx context.Context) provider {
	var roles, settings []string
	for _, p := range providers {
		roles = append(roles, p.role)
		settings = append(settings, p.setting)
	}
	const query = `SELECT ARRAY(SELECT rolname::text FROM pg_roles WHERE rolname = ANY ($1)),
		ARRAY(SELECT name FROM unnest($2::text[]) name WHERE current_setting(name, true) IS NOT NULL)`
	var foundRoles, foundSettings []string
	if err := s.pool.QueryRow(ctx, query, roles, settings).Scan(&foundRoles, &foundSettings); err != nil {
		return selfHosted
	}
	return providerWith(foundRoles, foundSettings)
}

// providerWith goes by the settings first, because roles come along when a database moves to another provider.
func providerWith(roles, settings []string) provider {
	for _, p := range providers {
		if slices.Contains(settings, p.setting) {
			return p
		}
	}
	for _, p := range providers {
		if slices.Contains(roles, p.role) {
			return p
		}
	}
	return selfHosted
}

// replicationFix is the next step for a role that may not replicate.
func (p provider) replicationFix(role string) string {
	return fmt.Sprintf(p.replicationGrant, pgconnect.Identifier(role))
}

// scriptFix is the next step for a role that may not set something up itself.
func (p provider) scriptFix() string {
	return "have " + p.administrator + " run the SQL from `waltrail init --print`"
}

// walLimitFix is the next step for a server on which a slot can fill the disk.
func (p provider) walLimitFix() string {
	if p.settingsPlace == "" {
		return "ALTER SYSTEM SET max_slot_wal_keep_size = '50GB' (or as much as the disk can spare); " +
			"SELECT pg_reload_conf()"
	}
	return "set max_slot_wal_keep_size in " + p.settingsPlace + " to as much as the disk can spare; " +
		"if it is not offered there, alert on the free disk space"
}

// capacityFix is the next step for a server with too few slots or walsenders.
func (p provider) capacityFix() string {
	place := ""
	if p.settingsPlace != "" {
		place = " in " + p.settingsPlace
	}
	return "raise max_replication_slots and max_wal_senders" + place + " and restart, or drop an unused slot"
}
