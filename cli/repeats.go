package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
)

// aliasOf is the annotation that names the flag which an alias stands for.
const aliasOf = "alias-of"

// MarkAlias hides a flag that is another name for original. Giving both then counts as giving one flag twice.
func MarkAlias(alias *pflag.Flag, original string) {
	alias.Hidden = true
	alias.Annotations = map[string][]string{aliasOf: {original}}
}

// refuseRepeats fails if args give two different values to a flag that holds one, of which the parser would silently
// keep the last. The error leaves the values out, since they may be passwords.
func refuseRepeats(command *cobra.Command, args []string) error {
	if command.DisableFlagParsing {
		return nil
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetNormalizeFunc(command.Flags().GetNormalizeFunc())
	flags.AddFlagSet(command.Flags())

	given := map[string]string{}
	return flags.ParseAll(args, func(flag *pflag.Flag, value string) error {
		name := flag.Name
		if original, isAlias := flag.Annotations[aliasOf]; isAlias {
			name = original[0]
		}
		earlier, repeated := given[name]
		if repeated && earlier != value && !addsUp(flag) {
			return Usagef("keep one of them", "--%s is given twice, and takes only one value", name)
		}
		given[name] = value
		return nil
	})
}

// addsUp reports whether a flag keeps every value that it is given, as lists and YAML mappings do.
func addsUp(flag *pflag.Flag) bool {
	switch flag.Value.(type) {
	case pflag.SliceValue, yaml.Unmarshaler:
		return true
	}
	return false
}
