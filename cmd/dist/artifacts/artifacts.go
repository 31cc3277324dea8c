// Package artifacts builds the zips of the Lambda functions and the image of the streamer, and pushes that image.
// The dist command and the deployment tests call Build and Push.
package artifacts

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/waltrail/waltrail/internal/problem"
)

const (
	streamer = "waltrail-streamer"
	// ImageFile is what `docker load` takes.
	ImageFile = streamer + ".tar"
)

// Build writes compact.zip, audit.zip, load.zip, forward.zip and ImageFile into a folder, for arm64 or amd64. The image's sources are postgres or all.
func Build(ctx context.Context, folder, arch, sources string) error {
	program := map[string]string{"postgres": streamer, "all": streamer + "-all"}[sources]
	if program == "" {
		return problem.Newf("give postgres or all", "there is no image for the sources %q", sources)
	}
	if arch != "arm64" && arch != "amd64" {
		return problem.Newf("give arm64 or amd64", "Lambda and Fargate have no architecture %q", arch)
	}
	programs, err := os.MkdirTemp("", "waltrail-dist-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(programs)
	const commands = "github.com/waltrail/waltrail/cmd/"
	build := exec.CommandContext(
		ctx,
		"go",
		"build",
		"-trimpath",
		"-tags",
		"lambda.norpc",
		"-ldflags",
		"-s -w",
		"-o",
		programs,
		commands+"lambda-compact",
		commands+"lambda-audit",
		commands+"lambda-load",
		commands+"lambda-forward",
		commands+program,
	)
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	build.Stderr = os.Stderr
	if err := errors.Join(build.Run(), os.MkdirAll(folder, 0o777)); err != nil {
		return err
	}
	for _, step := range []string{"compact", "audit", "load", "forward"} {
		if err := writeZip(filepath.Join(folder, step+".zip"), filepath.Join(programs, "lambda-"+step)); err != nil {
			return err
		}
	}
	image, err := newImage(filepath.Join(programs, program), arch)
	if err != nil {
		return err
	}
	return tarball.WriteToFile(filepath.Join(folder, ImageFile), name.MustParseReference(streamer+":local"), image)
}

func writeZip(path, program string) error {
	content, err := os.ReadFile(program)
	if err != nil {
		return err
	}
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	header := &zip.FileHeader{
		Name:     "bootstrap",
		Method:   zip.Deflate,
		Modified: time.Date(1980, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	header.SetMode(0o755)
	entry, err := archive.CreateHeader(header)
	if err == nil {
		_, err = entry.Write(content)
	}
	if err := errors.Join(err, archive.Close()); err != nil {
		return err
	}
	return os.WriteFile(path, file.Bytes(), 0o666)
}

func newImage(program, arch string) (v1.Image, error) {
	content, err := os.ReadFile(program)
	if err != nil {
		return nil, err
	}
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	if err = archive.WriteHeader(&tar.Header{Name: streamer, Mode: 0o555, Size: int64(len(content))}); err == nil {
		_, err = archive.Write(content)
	}
	if err := errors.Join(err, archive.Close()); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(
		func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil },
		tarball.WithCompressedCaching,
	)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(
		empty.Image,
		&v1.ConfigFile{OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{
			Entrypoint: []string{"/" + streamer},
			Cmd:        []string{"stream"},
			User:       "65532:65532",
			Env:        []string{"WALTRAIL_LISTEN=127.0.0.1:9477"},
			Healthcheck: &v1.HealthConfig{
				Test:        []string{"CMD", "/" + streamer, "health"},
				Interval:    30 * time.Second,
				StartPeriod: 5 * time.Minute,
			},
		}},
	)
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// Push sends the image in a folder to a registry, and returns its name by digest.
func Push(ctx context.Context, folder, target string) (string, error) {
	reference, err := name.ParseReference(target, name.StrictValidation)
	if err != nil {
		return "", problem.New("write it as registry/repository:tag", err)
	}
	image, err := tarball.ImageFromPath(filepath.Join(folder, ImageFile), nil)
	if err != nil {
		return "", err
	}
	if err := remote.Write(
		reference,
		image,
		remote.WithContext(ctx),
		remote.WithAuthFromKeychain(keychain{}),
	); err != nil {
		return "", problem.New(
			"create the repository, and set REGISTRY_PASSWORD (and REGISTRY_USER, if it is not ECR)",
			fmt.Errorf("push the image: %w", err),
		)
	}
	digest, err := image.Digest()
	return reference.Context().Digest(digest.String()).String(), err
}

// keychain takes a password from the environment, so that `docker login` is not needed.
type keychain struct{}

func (keychain) Resolve(registry authn.Resource) (authn.Authenticator, error) {
	if password := os.Getenv("REGISTRY_PASSWORD"); password != "" {
		return &authn.Basic{Username: cmp.Or(os.Getenv("REGISTRY_USER"), "AWS"), Password: password}, nil
	}
	return authn.DefaultKeychain.Resolve(registry)
}
