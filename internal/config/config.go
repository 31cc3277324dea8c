// Package config fills in the flags that were not given on the command line: first from WALTRAIL_* variables, then from
// a YAML file. The cli package calls ApplyEnvironment and ApplyFile before it runs a command. Duration, Size and Choice
// are flag types that accept the spellings which people use.
package config

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/waltrail/waltrail/internal/problem"
)

// maxNameLength bounds the work of comparing an unknown name with every known one.
const maxNameLength = 60

// Variable returns the environment variable that stands for a flag.
func Variable(flag string) string {
	return "WALTRAIL_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Canonical spells a name as flags are spelt: in lowercase, with hyphens for underscores.
func Canonical(name string) string {
	return strings.ToLower(strings.ReplaceAll(strings.TrimSpace(name), "_", "-"))
}

// nearest returns the candidate that is closest to a mistyped name.
func nearest(name string, candidates []string) string {
	return slices.MinFunc(candidates, func(a, b string) int {
		return levenshtein.ComputeDistance(name, a) - levenshtein.ComputeDistance(name, b)
	})
}

// Mistyped maps each environment variable that is nearly that of a known flag to the right name. It ignores other
// WALTRAIL_* variables, because Kubernetes sets some for a service called waltrail.
func Mistyped(known []string) map[string]string {
	mistyped := map[string]string{}
	for _, pair := range os.Environ() {
		variable, _, _ := strings.Cut(pair, "=")
		name, ours := strings.CutPrefix(Canonical(variable), "waltrail-")
		if !ours || len(name) >= maxNameLength {
			continue
		}

		flag := nearest(name, known)
		isClose := levenshtein.ComputeDistance(name, flag) <= len(flag)/5
		if isClose && Variable(flag) != variable {
			mistyped[variable] = Variable(flag)
		}
	}
	return mistyped
}

// ApplyEnvironment sets each flag that is still unset from its variable.
func ApplyEnvironment(flags *pflag.FlagSet) error {
	var all []*pflag.Flag
	flags.VisitAll(func(flag *pflag.Flag) { all = append(all, flag) })

	for _, flag := range all {
		variable := Variable(flag.Name)
		value := strings.TrimSpace(os.Getenv(variable))
		if value == "" || flag.Changed {
			continue
		}
		if err := setFlag(flag, value); err != nil {
			return fmt.Errorf("%s: %w", variable, err)
		}
	}
	return nil
}

// setFlag sets a flag as if it had been given on the command line.
func setFlag(flag *pflag.Flag, value string) error {
	if flag.Value.Type() == "bool" {
		on, err := parseBool(value)
		if err != nil {
			return err
		}
		value = strconv.FormatBool(on)
	}
	flag.Changed = true
	return flag.Value.Set(value)
}

// parseBool accepts 0, 1, and YAML's words such as yes and off, in any letter case.
func parseBool(value string) (bool, error) {
	if value == "0" || value == "1" {
		return value == "1", nil
	}
	var on bool
	if err := yaml.Unmarshal([]byte(strings.ToLower(value)), &on); err != nil {
		return false, problem.Newf("write true or false", "%.40q is neither true nor false", value)
	}
	return on, nil
}
