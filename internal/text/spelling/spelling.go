// Package spelling finds the name that a user probably meant.
package spelling

import "strings"

// maxCompared bounds the work spent on a hostile name, in bytes.
const maxCompared = 64

// Nearest returns the known name with the smallest edit distance to name, ignoring case. The first wins a tie.
func Nearest(name string, known []string) string {
	name = strings.ToLower(name[:min(len(name), maxCompared)])
	nearest, least := "", 0
	for _, candidate := range known {
		if d := distance(name, strings.ToLower(candidate)); nearest == "" || d < least {
			nearest, least = candidate, d
		}
	}
	return nearest
}

// distance counts insertions and deletions only, so that an abbreviation ("temp") is nearer to its word
// ("temperature") than to a short unrelated one.
func distance(a, b string) int {
	common := make([]int, len(b)+1) // longest common subsequence of a[:i] and b[:j]
	for i := range len(a) {
		diagonal := 0
		for j := range len(b) {
			above := common[j+1]
			if a[i] == b[j] {
				common[j+1] = diagonal + 1
			} else {
				common[j+1] = max(above, common[j])
			}
			diagonal = above
		}
	}
	const strayWeight = 5 // a typed letter that is wrong counts for more than a letter left out
	return strayWeight*(len(a)-common[len(b)]) + len(b) - common[len(b)]
}
