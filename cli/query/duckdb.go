// Package query runs the user's DuckDB with views over an archive.
package query

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/rowfiles"
	"github.com/waltrail/waltrail/tables/warehouse"
)

// Format is how results are printed. The zero value is DuckDB's table.
type Format string

// The formats, as DuckDB's flags.
const (
	CSV  Format = "-csv"
	JSON Format = "-json"
)

// Options say what to run.
type Options struct {
	// SQL is empty for the shell.
	SQL    string
	Format Format
	DuckDB string
	// At is the moment that every view shows.
	At moment.Moment
	// Catalog and Tables say how the warehouse is loaded.
	Catalog warehouse.Options
	Tables  func(change.Name) rowfiles.Options
	// Ready is called before DuckDB gets the terminal.
	Ready func()
}

// Views returns SQL that defines every view. What it works out for them replaces what the last call left in the user's cache folder.
func Views(ctx context.Context, archive store.Store, options Options) (string, error) {
	cache, err := os.UserCacheDir()
	folder := filepath.Join(cache, "waltrail", "views", store.Hash([]byte(archive.Location("")))[:16])
	if err == nil {
		err = errors.Join(os.RemoveAll(folder), os.MkdirAll(folder, 0o700))
	}
	if err != nil {
		return "", problem.New("set XDG_CACHE_HOME to a folder for the views' files", err)
	}
	views, err := defineViews(ctx, archive, folder, options)
	return "-- These views show the archive as it was when they were printed. Print them again to see more, or when files have been merged.\n" + views, err
}

// Run connects DuckDB to this process's standard streams.
func Run(ctx context.Context, archive store.Store, options Options) error {
	program, err := exec.LookPath(options.DuckDB)
	if err != nil {
		return problem.Newf(
			"install it (see duckdb.org, or `brew install duckdb`), or name it with --duckdb",
			"the program %q was not found",
			options.DuckDB,
		)
	}
	scratch, remove, err := store.NewScratchFolder()
	if err != nil {
		return err
	}
	defer remove()

	access, environment, err := bucketAccess(ctx, archive)
	if err != nil {
		return err
	}
	views, err := defineViews(ctx, archive, scratch, options)
	if err != nil {
		return err
	}
	setup := filepath.Join(scratch, "views.sql")
	script := fmt.Sprintf(
		".output %s\nSET temp_directory = %s;\n%s%s.output\n",
		os.DevNull,
		literal(filepath.Join(scratch, "spill")),
		access,
		views,
	)
	if err := os.WriteFile(setup, []byte(script), 0o600); err != nil {
		return err
	}

	// A user's .duckdbrc could change the output, and DuckDB would announce an -init file.
	args := []string{"-init", os.DevNull, "-cmd", fmt.Sprintf(".read %q", setup)}
	if options.SQL != "" {
		args = append([]string{"-batch", "-bail"}, args...)
	}
	// DuckDB does not read this variable itself.
	if options.SQL == "" && os.Getenv("NO_COLOR") != "" {
		args = append(args, "-cmd", ".highlight off")
	}
	if options.Format != "" {
		args = append(args, string(options.Format))
	}
	// In the shell, Ctrl-C is for DuckDB alone.
	if options.SQL == "" {
		ctx = context.WithoutCancel(ctx)
	} else {
		args = append(args, "-c", " "+options.SQL)
	}
	duckdb := exec.CommandContext(ctx, program, args...)
	duckdb.Stdin = os.Stdin
	duckdb.Stdout = os.Stdout
	duckdb.Stderr = os.Stderr
	duckdb.Env = append(os.Environ(), environment...)
	options.Ready()
	if err := duckdb.Run(); errors.As(err, new(*exec.ExitError)) {
		return problem.Newf(`see its message above; "SHOW ALL TABLES" lists the views`, "DuckDB failed (%w)", err)
	} else if err != nil {
		return err
	}
	return nil
}

// bucketAccess lends DuckDB our credentials. They go through its environment, so that they are in no file or command line.
func bucketAccess(ctx context.Context, archive store.Store) (sql string, environment []string, err error) {
	bucket, isBucket := archive.Bucket()
	if !isBucket {
		return "", nil, nil
	}
	access, err := bucket.Access(ctx)
	if err != nil {
		return "", nil, problem.New("check the AWS credentials", err)
	}
	sql = "SET autoload_known_extensions = true; CREATE SECRET waltrail (TYPE s3, KEY_ID getenv('AWS_ACCESS_KEY_ID'), SECRET getenv('AWS_SECRET_ACCESS_KEY'), " +
		"SESSION_TOKEN getenv('AWS_SESSION_TOKEN'), REGION " + literal(
		access.Region,
	)
	if endpoint, err := url.Parse(access.Endpoint); err == nil && endpoint.Host != "" {
		sql += fmt.Sprintf(
			", URL_STYLE 'path', USE_SSL %t, ENDPOINT %s",
			endpoint.Scheme == "https",
			literal(endpoint.Host+strings.TrimSuffix(endpoint.Path, "/")),
		)
	}
	return sql + ");\n", []string{
		"AWS_ACCESS_KEY_ID=" + access.Credentials.AccessKeyID,
		"AWS_SECRET_ACCESS_KEY=" + access.Credentials.SecretAccessKey,
		"AWS_SESSION_TOKEN=" + access.Credentials.SessionToken,
	}, nil
}
