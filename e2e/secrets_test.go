//go:build integration

package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const shopWithSecrets = `
	CREATE SCHEMA auth;
	CREATE TABLE users (id int PRIMARY KEY, email text, password_digest text NOT NULL, plan text);
	CREATE TABLE "Odd: #name.1" (id int PRIMARY KEY, "no: Token" text, "true" int REFERENCES users);
	CREATE TABLE django_session (session_key varchar(40) PRIMARY KEY, session_data text);
	CREATE TABLE auth.refresh_tokens (id bigint PRIMARY KEY, token text, user_id int REFERENCES users);
	CREATE TABLE sessions (id int PRIMARY KEY, speaker text);
	INSERT INTO users VALUES (1, 'SECRET@example.com', 'SECRET', 'gold');
	INSERT INTO "Odd: #name.1" VALUES (1, 'SECRET', 1);
	INSERT INTO django_session VALUES ('SECRET', 'SECRET');
	INSERT INTO auth.refresh_tokens VALUES (1, 'SECRET', 1);
	INSERT INTO sessions VALUES (1, 'Ann')`

func TestTheSuggestedConfigurationKeepsSecretsOut(t *testing.T) {
	s := newSite(t)
	s.sql(shopWithSecrets)
	suggested := s.run("init", "--suggest-config").stdout
	require.Contains(t, suggested, `"true": public.users.id`)
	require.Equal(t, "0", s.sql("SELECT count(*) FROM pg_publication"))

	file := filepath.Join(s.home, "waltrail.yaml")
	require.NoError(t, os.WriteFile(file, []byte(suggested), 0o600))
	log := s.run("run", "--once", "--config", file, "--encryption-key", s.newKeyFile("key")).stderr
	require.NotContains(t, log, "look like passwords")
	require.NotContains(t, s.duck("SELECT after::text FROM read_parquet('"+s.archive+"/batches/*/*.parquet')"), "SECRET")
	require.Equal(t, "plan,speaker\ngold,Ann", s.query("SELECT plan, speaker FROM users, sessions"))
}

func TestTheFirstRunNamesSecretsWithNoRule(t *testing.T) {
	s := newSite(t)
	s.sql(shopWithSecrets)
	log := s.run("run", "--once", "--tables", "{users: {columns: {password_digest: keep}}}").stderr
	require.Contains(t, log, "public.django_session.session_key")
	require.Contains(t, log, "auth.refresh_tokens.token")
	require.NotContains(t, log, "public.users.password_digest")
}

func TestLiteralsStayOutOfManifestsAndOtherUsersOutOfTheArchive(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1)")
	s.run("run", "--once")
	s.sql("ALTER TABLE users ADD plan varchar(20) DEFAULT 'SECRET-1'")
	s.sql("CREATE TYPE mood AS ENUM ('SECRET-3'); CREATE TABLE moods (m mood PRIMARY KEY)")
	s.sql("CREATE TABLE tagged (id int PRIMARY KEY, tag text GENERATED ALWAYS AS ('SECRET-2' || id::text) STORED); INSERT INTO tagged VALUES (7)")
	s.run("run", "--once")

	for _, key := range s.objects("manifests/") {
		require.NotContains(t, string(s.read(key)), "SECRET", key)
	}
	require.NotContains(t, s.run("verify", "--report", "-").stdout, "SECRET")
	require.Equal(t, "ddl\nALTER TABLE users ADD plan varchar(20) DEFAULT ?",
		s.query("SELECT ddl FROM schema_changes WHERE what LIKE 'add column%'"))
	require.Equal(t, "plan\nSECRET-1", s.query("SELECT plan FROM users"))
	s.checkRestore()

	require.NoError(t, filepath.Walk(s.archive, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != s.archive {
			require.Zero(t, info.Mode().Perm()&0o077, path)
		}
		return err
	}))
}

func TestAMisplacedURLIsNotEchoedWithItsPassword(t *testing.T) {
	s := newSite(t)
	const url = "postgres://ann:SECRETpassword@127.0.0.1:1/shop"
	for _, line := range []string{
		"URL", "run URL", "status --archive URL", "doctor --archive URL", "doctor --json --archive URL", "status --config URL",
		"run --flush-interval URL", "run --once --include URL", "run --tables URL", "query --at URL 1", "verify --public-key URL",
		"erase --table users --where-file URL", "run --once --slot URL", "run --once --signing-key URL", "--URL",
	} {
		got := s.try(strings.Fields(strings.ReplaceAll(line, "URL", url))...)
		require.NotContains(t, strings.ToUpper(got.stdout+got.stderr), "SECRETP", line)
	}
}
