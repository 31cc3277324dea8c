package signing

import (
	"encoding/pem"
	"regexp"
	"strings"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests"
)

var fingerprintPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// PEM returns a public key as openssl reads it.
func PEM(key manifests.PublicKey) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: key})
}

// Fingerprints returns the fingerprints of the public keys that the references name.
// A reference is a list of fingerprints, or the path of a PEM file with one or more keys.
func Fingerprints(references []string) ([]string, error) {
	var all []string
	for _, reference := range references {
		if listed, isList := parseFingerprints(reference); isList {
			all = append(all, listed...)
			continue
		}
		inFile, err := readFingerprints(reference)
		if err != nil {
			return nil, err
		}
		all = append(all, inFile...)
	}
	return all, nil
}

// parseFingerprints splits at commas and spaces, since an environment variable cannot be repeated as a flag can.
func parseFingerprints(reference string) (fingerprints []string, isList bool) {
	fingerprints = strings.Fields(strings.ToLower(strings.ReplaceAll(reference, ",", " ")))
	for _, text := range fingerprints {
		if !fingerprintPattern.MatchString(text) {
			return nil, false
		}
	}
	return fingerprints, len(fingerprints) > 0
}

func readFingerprints(path string) ([]string, error) {
	const fix = "give the key that `waltrail public-key` prints"
	blocks, err := readBlocks(path)
	if err != nil {
		return nil, problem.New("give a public key's PEM file, or its fingerprint (sha256:…)", err)
	}

	var fingerprints []string
	for _, block := range blocks["PUBLIC KEY"] {
		key := manifests.PublicKey(block)
		if _, err := key.Parse(); err != nil {
			return nil, problem.Newf(fix, "%s: %w", path, err)
		}
		fingerprints = append(fingerprints, key.Fingerprint())
	}
	if len(fingerprints) == 0 {
		return nil, problem.Newf(fix, "%s holds no public key", path)
	}
	return fingerprints, nil
}
