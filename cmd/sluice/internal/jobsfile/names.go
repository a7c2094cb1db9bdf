package jobsfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/sluice/sluice/internal/wire"
)

// maxNameBytes is of a column's name. Surveys have a whole question there.
const maxNameBytes = 4096

// fold spells a name without what users do not count as a difference: case, the form of accents, invisible characters,
// and the spaces, underscores and hyphens between words.
func fold(name string) string {
	if len(name) > maxNameBytes {
		return name
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || r == '_' || r == '-' || unicode.Is(unicode.Cf, r) {
			return -1
		}
		return unicode.ToLower(r)
	}, norm.NFKC.String(name))
}

// findName returns the index of the name that wanted means, or -1. The exact spelling goes before the others.
func findName(names []string, wanted string) (int, error) {
	var exact, loose []int
	folded := fold(wanted)
	for i, name := range names {
		if strings.TrimSpace(name) == wanted {
			exact = append(exact, i)
		} else if fold(name) == folded {
			loose = append(loose, i)
		}
	}
	if exact == nil {
		exact = loose
	}
	switch len(exact) {
	case 0:
		return -1, nil
	case 1:
		return exact[0], nil
	}
	return -1, fmt.Errorf("%q could mean %q (number %d) or %q (number %d); rename one of them",
		wanted, names[exact[0]], exact[0]+1, names[exact[1]], exact[1]+1)
}

// listNames spells the first few names for a message.
func listNames(names []string) string {
	const most = 12
	var quoted []string
	for _, name := range names {
		if len(quoted) == most {
			return strings.Join(quoted, ", ") + " and more"
		}
		if name != "" {
			quoted = append(quoted, strconv.Quote(wire.Clip(name, 60)))
		}
	}
	return strings.Join(quoted, ", ")
}

// settingNames are those that users give to columns which they hope will set a job's field. Words such as "date", "user"
// and "priority" are left out, since they nearly always name data.
var settingNames = strings.Fields(`system systemprompt systemmessage messages maxtokens maxcompletiontokens maxnewtokens
	mintokens temperature topp topk minp seed stop repetitionpenalty presencepenalty frequencypenalty logprobs logitbias
	ignoreeos responseformat jsonschema tools toolchoice reasoningeffort timeouts`)

// unusedSettings returns the names that look like settings, and whose indexes are not in used.
func unusedSettings(names []string, used []int) (found []string) {
	for i, name := range names {
		if slices.Contains(settingNames, fold(name)) && !slices.Contains(used, i) {
			found = append(found, name)
		}
	}
	return found
}

func noteSettings(names []string, used []int, kind string, remarks *notes) {
	for _, name := range unusedSettings(names, used) {
		if len(*remarks) < len(settingNames) { // records may spell them in any number of ways
			remarks.addf("the %s %q is only data and sets nothing: with --template, flags give the settings", kind, name)
		}
	}
}
