// Package auditcmd has the commands audit and public-key, and audit's Flags.
// The commands run and erase, and cmd/lambda-audit, use those flags to make an auditor of their own.
package auditcmd

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/functions/audit"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests/signing"
)

// Flags are those of a command that audits.
type Flags struct {
	signingKey   string
	sealCopies   string
	previousKeys []string
}

// AddSigningKey defines --signing-key.
func AddSigningKey(flags *pflag.FlagSet, reference *string) {
	flags.StringVar(reference, "signing-key", "",
		"a PEM file, or kms:`KEY` (default a file made in your configuration folder)")
}

func (f *Flags) addKeys(flags *pflag.FlagSet) {
	AddSigningKey(flags, &f.signingKey)
	flags.StringArrayVar(&f.previousKeys, "previous-key", nil,
		"the public `key` (file or fingerprint) that the signing key replaces")
}

// keyOptions resolves the flags of addKeys.
func (f *Flags) keyOptions(a *cli.App) (signing.Options, error) {
	previous, err := signing.Fingerprints(f.previousKeys)
	if err != nil {
		return signing.Options{}, cli.Usage(err)
	}
	return signing.Options{Reference: f.signingKey, PreviousKeys: previous, Logger: a.Logger}, nil
}

// Add defines the flags.
func (f *Flags) Add(flags *pflag.FlagSet) {
	f.addKeys(flags)
	flags.StringVar(&f.sealCopies, "seal-copies", "",
		"a second `place` for the seals: a directory, or s3://bucket/prefix")
}

// New opens the signing key, and returns the auditor that the flags describe.
func New(ctx context.Context, a *cli.App, archive store.Store, f Flags) (*audit.Auditor, error) {
	keys, err := f.keyOptions(a)
	if err != nil {
		return nil, err
	}
	options := audit.Options{PreviousKeys: keys.PreviousKeys, Logger: a.Logger}
	if f.sealCopies != "" {
		if options.SealCopies, err = store.Open(ctx, f.sealCopies); err != nil {
			return nil, cli.Usage(err)
		}
	}
	if options.Signer, err = signing.OpenOrMake(ctx, archive, keys); err != nil {
		return nil, err
	}
	return audit.New(archive, options), nil
}

type auditResult audit.Result

func (r auditResult) String() string {
	text := fmt.Sprintf("sealed %d manifests; the archive is sealed up to manifest %d", r.Sealed, r.Newest)
	return text + cli.StoppedEarly(r.CaughtUp)
}

// Command returns the command audit.
func Command(a *cli.App) *cobra.Command {
	var flags Flags
	command := &cobra.Command{
		Use:   "audit",
		Short: "Prove that history holds exactly the batches' changes, and sign that",
		Example: `  waltrail audit --archive ./archive
  waltrail audit --archive s3://bucket/shop --signing-key kms:alias/waltrail --seal-copies s3://vault/shop`,
	}
	flags.Add(command.Flags())
	a.AddLock(command.Flags())
	return cli.StepCommand(a, command, func(ctx context.Context, archive store.Store) (auditResult, error) {
		auditor, err := New(ctx, a, archive, flags)
		if err != nil {
			return auditResult{}, err
		}
		result, err := auditor.Run(ctx)
		return auditResult(result), err
	})
}
