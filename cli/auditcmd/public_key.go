package auditcmd

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/manifests/signing"
)

type publicKeyResult struct {
	PEM         string `json:"pem"`
	Fingerprint string `json:"fingerprint"`
}

func (r publicKeyResult) String() string { return r.PEM }

// PublicKeyCommand returns the command public-key.
func PublicKeyCommand(a *cli.App) *cobra.Command {
	var flags Flags
	command := &cobra.Command{
		Use:     "public-key",
		Short:   "Print the public half of the signing key, for verify",
		Example: "  waltrail public-key > waltrail.pub",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			key, err := flags.publicKey(command.Context(), a)
			if err != nil {
				return err
			}
			return cli.PrintResult(a, publicKeyResult{PEM: string(signing.PEM(key)), Fingerprint: key.Fingerprint()})
		},
	}
	flags.addKeys(command.Flags())
	return command
}

func (f *Flags) publicKey(ctx context.Context, a *cli.App) (manifests.PublicKey, error) {
	if f.signingKey == "" && a.Archive != "" {
		return f.defaultKeyOfArchive(ctx, a)
	}
	signer, err := signing.Open(ctx, f.signingKey, a.Archive)
	if errors.Is(err, signing.ErrNoKey) {
		const fix = "run this where `waltrail audit` runs, or name the key with --signing-key; " +
			"for an archive with no seal yet, give --archive to have a key made"
		return nil, problem.New(fix, signing.ErrNoKey)
	}
	if err != nil {
		return nil, err
	}
	return signer.PublicKey(ctx)
}

// defaultKeyOfArchive returns the default key, unless audit could not seal the archive with it.
func (f *Flags) defaultKeyOfArchive(ctx context.Context, a *cli.App) (manifests.PublicKey, error) {
	options, err := f.keyOptions(a)
	if err != nil {
		return nil, err
	}
	archive, err := a.OpenStore(ctx)
	if err != nil {
		return nil, err
	}
	signer, err := signing.OpenOrMake(ctx, archive, options)
	if err != nil {
		return nil, err
	}
	key, err := signer.PublicKey(ctx)
	if err != nil {
		return nil, err
	}
	seal, err := manifests.NewestSeal(ctx, archive, 0)
	if err != nil || seal == nil {
		return key, err
	}
	return key, seal.CheckContinuedBy(key, options.PreviousKeys)
}
