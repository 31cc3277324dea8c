package commands

import (
	"bytes"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/cli/output"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/manifests/signing"
)

type verifyFlags struct {
	publicKeys          []string
	outsideSeal, report string
	within              period
	manifestsOnly       bool
}

type verifyResult struct {
	*manifests.Report
	text func(*manifests.Report) string
}

func (r verifyResult) String() string { return r.text(r.Report) }

func verifyCommand(a *cli.App) *cobra.Command {
	var f verifyFlags
	command := &cobra.Command{
		Use:   "verify",
		Short: "Check every hash, link and seal, with read access only",
		Long: `Check every hash, link and seal, and name each object that is altered, missing, reordered, foreign or forged.
It needs neither the database nor the signing key. The exit status is 1 if it finds anything.`,
		Example: `  waltrail verify --archive ./archive --public-key waltrail.pub
  waltrail verify --archive s3://bucket/shop --public-key waltrail.pub --outside-seal s3://vault/shop --from 2026-01-01 --until 2026-03-31 --report q1.txt`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return verify(command.Context(), a, f) },
	}
	flags := command.Flags()
	flags.StringArrayVar(&f.publicKeys, "public-key", nil, "trust this `key` (a PEM file or a fingerprint)")
	flags.StringVar(
		&f.outsideSeal,
		"outside-seal",
		"",
		"a seal's `file` kept elsewhere, or the place given to --seal-copies",
	)
	flags.BoolVar(&f.manifestsOnly, "manifests-only", false, "read only manifests and seals, which hold no rows")
	f.within.add(flags)
	flags.StringVar(&f.report, "report", "", "write the report for an auditor to this `file`, or - for standard output")
	return command
}

func verify(ctx context.Context, a *cli.App, f verifyFlags) error {
	options, err := f.options(ctx)
	if err != nil {
		return err
	}
	archive, err := a.OpenStore(ctx)
	if err != nil {
		return err
	}
	seen, err := manifests.Verify(ctx, archive, options)
	if err != nil {
		return err
	}
	result := verifyResult{seen, output.Summary}
	if f.report == "-" {
		result.text = output.Document
	} else if f.report != "" {
		if err := os.WriteFile(f.report, []byte(output.Document(seen)), 0o666); err != nil {
			return problem.New("check --report", err)
		}
	}
	if err := cli.PrintResult(a, result); err != nil || seen.OK {
		return err
	}
	return problem.Newf("put the named objects back from a backup or an earlier version, and find out who changed them",
		"the archive failed verification, first at %q", seen.Findings[0].Object)
}

func (f verifyFlags) options(ctx context.Context) (options manifests.VerifyOptions, err error) {
	options.ManifestsOnly = f.manifestsOnly
	if options.TrustedKeys, err = signing.Fingerprints(f.publicKeys); err != nil {
		return options, cli.Usage(err)
	}
	if options.From, options.To, err = f.within.parse(); err != nil {
		return options, err
	}
	if f.outsideSeal != "" {
		if options.Outside, err = readOutsideSeal(ctx, f.outsideSeal); err != nil {
			return options, fmt.Errorf("--outside-seal: %w", err)
		}
	}
	return options, nil
}

func readOutsideSeal(ctx context.Context, location string) (*manifests.Seal, error) {
	if file, err := os.ReadFile(location); err == nil {
		// A seal that came by mail may have other line ends.
		text := bytes.TrimSpace(bytes.TrimPrefix(bytes.ReplaceAll(file, []byte("\r"), nil), []byte("\uFEFF")))
		seal, err := manifests.ParseSeal(append(text, '\n'))
		if err != nil {
			return nil, problem.Newf("give a copy of a file from the archive's seals folder", "%s: %w", location, err)
		}
		return seal, nil
	}
	copies, err := store.Open(ctx, location)
	if err != nil {
		return nil, err
	}
	seal, err := manifests.NewestSeal(ctx, copies, 0)
	if err == nil && seal == nil {
		err = problem.Newf(
			"give a seal's file, or the place given to --seal-copies",
			"there is no seal at %s",
			location,
		)
	}
	return seal, err
}
