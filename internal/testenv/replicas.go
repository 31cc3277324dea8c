package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// StandbySlot is the physical slot of a standby.
const StandbySlot = "standby"

// Standby starts a streaming standby of the database's server.
func (d Database) Standby(t testing.TB, settings ...string) Database {
	t.Helper()
	standby := d.backUp(t, append(settings, "hot_standby_feedback=on"), "--write-recovery-conf", "--create-slot",
		"--slot", StandbySlot)
	standby.Start(t)
	return standby
}

// Backup returns a physical copy of the server that is not started. It has no slots.
func (d Database) Backup(t testing.TB) Database {
	t.Helper()
	return d.backUp(t, nil)
}

func (d Database) backUp(t testing.TB, settings []string, options ...string) Database {
	p := newPostgres(t, d.bin, settings)
	p.Version = d.Version
	p.databases.Store(d.databases.Load())
	Output(t,
		p.asServer("pg_basebackup", append(options, "-D", "data", "--checkpoint=fast", "--no-sync", "-d", d.URL())...))
	return Database{p, d.Name, d.User}
}

// DiskCopy stops the server, copies its files with their slots, and starts it again. The copy is not started.
func (d Database) DiskCopy(t testing.TB) Database {
	t.Helper()
	p := newPostgres(t, d.bin, nil)
	p.Version = d.Version
	p.databases.Store(d.databases.Load())
	d.Stop(syscall.SIGINT)
	command := p.asServer("cp", "-a", filepath.Join(d.folder, "data"), "data")
	command.Path = Program(t, "cp")
	command.Err = nil
	Output(t, command)
	d.Start(t)
	return Database{p, d.Name, d.User}
}

// Promote makes a standby a primary.
func (d Database) Promote(t testing.TB) {
	t.Helper()
	d.SQL(t, "SELECT pg_promote()")
}

// StartOldPostgres starts a server of the version that comes second on the PATH.
func StartOldPostgres(t testing.TB) *Postgres {
	t.Helper()
	for _, bin := range filepath.SplitList(os.Getenv("PATH")) {
		if _, err := os.Stat(filepath.Join(bin, "initdb")); err == nil && bin != filepath.Dir(Program(t, "initdb")) {
			p := newPostgres(t, bin, nil)
			p.initdb(t)
			p.Start(t)
			return p
		}
	}
	t.Fatal("there is no second PostgreSQL on the PATH; run `make test-all`")
	return nil
}

// Upgrade stops the server, and starts the result of pg_upgrade.
func (d Database) Upgrade(t testing.TB) Database {
	t.Helper()
	p := newPostgres(t, filepath.Dir(Program(t, "initdb")), nil)
	p.initdb(t)
	p.databases.Store(d.databases.Load())
	d.Stop(syscall.SIGINT)
	Output(t, p.asServer("pg_upgrade", "-b", d.bin, "-B", p.bin, "-d", filepath.Join(d.folder, "data"), "-D", "data",
		"-U", "postgres", "--no-sync", "-p", fmt.Sprint(d.Port), "-P", fmt.Sprint(p.Port), "-o", "-c wal_level=logical",
		"-O", "-c wal_level=logical"))
	p.Start(t)
	return Database{p, d.Name, d.User}
}
