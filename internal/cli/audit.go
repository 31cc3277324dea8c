package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/functions/audit"
	"github.com/waltrail/waltrail/internal/signing"
	"github.com/waltrail/waltrail/internal/store"
)

type auditFlags struct {
	signingKey, sealCopies string
	previousKeys           []string
}

func (f *auditFlags) addKey(flags *pflag.FlagSet) {
	flags.StringVar(&f.signingKey, "signing-key", "", "a PEM file, or kms:`KEY` (default a file made in your configuration folder)")
}

func (f *auditFlags) add(flags *pflag.FlagSet) {
	f.addKey(flags)
	flags.StringArrayVar(&f.previousKeys, "previous-key", nil, "the public `key` (file or fingerprint) that the signing key replaces")
	flags.StringVar(&f.sealCopies, "seal-copies", "", "a second `place` for the seals: a directory, or s3://bucket/prefix")
}

func (a *app) newAuditor(ctx context.Context, archive store.Store, f auditFlags) (_ *audit.Auditor, err error) {
	options := audit.Options{Logger: a.logger}
	if options.PreviousKeys, err = signing.Fingerprints(f.previousKeys); err != nil {
		return nil, usageError{err}
	}
	if f.sealCopies != "" {
		if options.Copies, err = store.Open(ctx, f.sealCopies); err != nil {
			return nil, usageError{err}
		}
	}
	options.Signer, err = signing.Open(ctx, f.signingKey, archive.Location(""), a.logger)
	return audit.New(archive, options), err
}

type auditResult audit.Result

func (r auditResult) String() string {
	return fmt.Sprintf("sealed %d manifests; the archive is sealed up to manifest %d%s", r.Sealed, r.Newest, progress(r.CaughtUp))
}

func (a *app) auditCommand() *cobra.Command {
	var flags auditFlags
	command := &cobra.Command{
		Use:   "audit",
		Short: "Prove that history holds exactly the batches' changes, and sign that",
		Example: `  waltrail audit --archive ./archive
  waltrail audit --archive s3://bucket/shop --signing-key kms:alias/waltrail --seal-copies s3://vault/shop`,
	}
	flags.add(command.Flags())
	return stepCommand(a, command, func(ctx context.Context, archive store.Store) (auditResult, error) {
		auditor, err := a.newAuditor(ctx, archive, flags)
		if err != nil {
			return auditResult{}, err
		}
		result, err := auditor.Run(ctx)
		return auditResult(result), err
	})
}

type publicKeyResult struct {
	PEM         string `json:"pem"`
	Fingerprint string `json:"fingerprint"`
}

func (r publicKeyResult) String() string { return r.PEM }

func (a *app) publicKeyCommand() *cobra.Command {
	var flags auditFlags
	command := &cobra.Command{
		Use:     "public-key",
		Short:   "Print the public half of the signing key, for verify",
		Example: "  waltrail public-key > waltrail.pub",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			signer, err := signing.Open(command.Context(), flags.signingKey, a.archive, a.logger)
			if err != nil {
				return err
			}
			key, err := signer.PublicKey(command.Context())
			if err != nil {
				return err
			}
			return printResult(a, publicKeyResult{string(signing.PEM(key)), key.Fingerprint()})
		},
	}
	flags.addKey(command.Flags())
	return command
}
