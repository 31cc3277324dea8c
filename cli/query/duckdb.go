// Package query defines SQL views over an archive, and runs the user's own DuckDB program with them.
// The query command calls Run, or Views for --print-views. Options say what is run, and at which moment.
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

	"golang.org/x/term"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/rowfiles"
	"github.com/waltrail/waltrail/tables/viewsql"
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
	// SQL is the query. If it is empty, DuckDB's shell opens.
	SQL    string
	Format Format
	// DuckDB is the name or path of the program.
	DuckDB string
	// At is the moment that every view shows. The zero value is the archive's end.
	At moment.Moment
	// Catalog and Tables are the settings of load, since the views of tables' rows start from the warehouse.
	Catalog warehouse.Options
	Tables  func(change.Name) rowfiles.Options
	// Ready is called just before DuckDB gets the terminal.
	Ready func()
}

// Views returns SQL that defines the views, for use in any DuckDB. The files that it works out for them go into the
// user's cache folder, where they replace those of the last call for the same archive.
func Views(ctx context.Context, archive store.Store, options Options) (string, error) {
	folder, err := emptyCacheFolder(archive)
	if err != nil {
		return "", problem.New("set XDG_CACHE_HOME to a folder for the views' files", err)
	}
	views, err := defineViews(ctx, archive, folder, options)
	if err != nil {
		return "", err
	}
	const heading = "-- These views show the archive as it was when they were printed. " +
		"Print them again to see more, or when files have been merged.\n"
	return heading + views.sql.String(), nil
}

// Run defines the views, and runs DuckDB on this process's standard input and output.
func Run(ctx context.Context, archive store.Store, options Options) error {
	program, err := exec.LookPath(options.DuckDB)
	if err != nil {
		return problem.Newf(
			"install it (see duckdb.org, or `brew install duckdb`), or name it with --duckdb",
			"the program %q was not found", options.DuckDB,
		)
	}
	scratch, removeScratch, err := store.NewScratchFolder()
	if err != nil {
		return err
	}
	defer removeScratch()

	accessSQL, accessVariables, err := bucketAccess(ctx, archive)
	if err != nil {
		return err
	}
	views, err := defineViews(ctx, archive, scratch, options)
	if err != nil {
		return err
	}
	setupFile, err := writeSetup(scratch, accessSQL+views.sql.String())
	if err != nil {
		return err
	}

	options.SQL = castLabels(options.SQL, views.enums.inViews)
	if options.SQL == "" {
		// In the shell, Ctrl-C is for DuckDB alone.
		ctx = context.WithoutCancel(ctx)
	}
	duckdb := exec.CommandContext(ctx, program, arguments(setupFile, options)...)
	duckdb.Stdin = os.Stdin
	duckdb.Stderr = os.Stderr
	duckdb.Env = append(os.Environ(), accessVariables...)
	options.Ready()
	err = runPrinting(duckdb, options)
	if errors.As(err, new(*exec.ExitError)) {
		return problem.Newf(`see its message above; "SHOW ALL TABLES" lists the views`, "DuckDB failed (%w)", err)
	}
	return err
}

// runPrinting runs DuckDB, and mends its JSON unless someone is typing into its shell.
func runPrinting(duckdb *exec.Cmd, options Options) error {
	interactive := options.SQL == "" && term.IsTerminal(int(os.Stdin.Fd()))
	if options.Format != JSON || interactive {
		duckdb.Stdout = os.Stdout
		return duckdb.Run()
	}

	output, err := duckdb.StdoutPipe()
	if err != nil {
		return err
	}
	if err := duckdb.Start(); err != nil {
		return err
	}
	copyErr := copyJSON(os.Stdout, output)
	return errors.Join(duckdb.Wait(), copyErr)
}

// writeSetup writes the script that DuckDB runs first, with its output turned off, and returns the script's path.
func writeSetup(folder, sql string) (string, error) {
	spillFolder := viewsql.Literal(filepath.Join(folder, "spill"))
	script := fmt.Sprintf(".output %s\nSET temp_directory = %s;\n%s.output\n", os.DevNull, spillFolder, sql)
	path := filepath.Join(folder, "views.sql")
	return path, os.WriteFile(path, []byte(script), 0o600)
}

// arguments returns DuckDB's command line.
func arguments(setupFile string, options Options) []string {
	isShell := options.SQL == ""
	var args []string
	if !isShell {
		args = append(args, "-batch", "-bail")
	}
	// An empty -init file keeps the user's .duckdbrc from changing the output.
	// The setup goes through -cmd, because DuckDB would announce it as an -init file.
	args = append(args, "-init", os.DevNull, "-cmd", fmt.Sprintf(".read %q", setupFile))
	// DuckDB does not read this variable itself.
	if isShell && os.Getenv("NO_COLOR") != "" {
		args = append(args, "-cmd", ".highlight off")
	}
	if options.Format != "" {
		args = append(args, string(options.Format))
	}
	if !isShell {
		// The space keeps the first character from being read as that of an option or a dot command.
		args = append(args, "-c", " "+options.SQL)
	}
	return args
}

// bucketAccess returns the SQL and the variables that let DuckDB read an archive on S3 with our credentials.
// Those go through its environment, so that they are in no file or command line. A directory needs neither.
func bucketAccess(ctx context.Context, archive store.Store) (sql string, variables []string, err error) {
	bucket, onS3 := archive.Bucket()
	if !onS3 {
		return "", nil, nil
	}
	access, err := bucket.Access(ctx)
	if err != nil {
		return "", nil, problem.New("check the AWS credentials", err)
	}

	secret := []string{
		"TYPE s3",
		"KEY_ID getenv('AWS_ACCESS_KEY_ID')",
		"SECRET getenv('AWS_SECRET_ACCESS_KEY')",
		"SESSION_TOKEN getenv('AWS_SESSION_TOKEN')",
		"REGION " + viewsql.Literal(access.Region),
	}
	if endpoint, err := url.Parse(access.Endpoint); err == nil && endpoint.Host != "" {
		secret = append(secret,
			"URL_STYLE 'path'",
			fmt.Sprintf("USE_SSL %t", endpoint.Scheme == "https"),
			"ENDPOINT "+viewsql.Literal(endpoint.Host+strings.TrimSuffix(endpoint.Path, "/")),
		)
	}
	sql = "SET autoload_known_extensions = true; CREATE SECRET waltrail (" + strings.Join(secret, ", ") + ");\n"
	variables = []string{
		"AWS_ACCESS_KEY_ID=" + access.Credentials.AccessKeyID,
		"AWS_SECRET_ACCESS_KEY=" + access.Credentials.SecretAccessKey,
		"AWS_SESSION_TOKEN=" + access.Credentials.SessionToken,
	}
	return sql, variables, nil
}
