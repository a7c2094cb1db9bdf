package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/host/memory"
)

// expertFlags tune the expert cache.
type expertFlags struct {
	size                     expertAmount
	policy, prefetch, onMiss string
	profile, trace           string
	packs                    packList
}

func (f *expertFlags) register(flags *pflag.FlagSet) {
	defer expertGroup.open(flags)()
	flags.Var(amountOrShare("size", &f.size, parseCacheBytes), "expert-cache",
		"RAM for experts, such as 6GiB or 40% of them; the rest are read from disk (default: what --memory leaves)")
	flags.Var(choice(&f.policy, policy.Names()...), "expert-policy", "eviction policy of the expert cache")
	flags.Var(choice(&f.prefetch, experts.PrefetchModes()...), "prefetch",
		"read experts early: those predicted for the next layer (as auto does), for the whole job, or both")
	flags.Var(choice(&f.onMiss, experts.OnMissModes()...), "on-miss",
		"wait for an expert that is not in RAM, or skip it, which is faster but changes the answer")
	flags.Var(filePath(&f.profile, experts.Auto).or(experts.Auto, experts.Off), "expert-profile",
		"file of expert use counts that warms the cache at start; auto keeps it in --cache-dir, off keeps none")
	flags.Var(&f.packs, "pack",
		"file made by 'sluice experts pack', repeated for copies on other drives; auto looks in --cache-dir and beside the model, off uses none")
	flags.Var(filePath(&f.trace, ""), "expert-trace", "record the experts that each token uses in this file")
}

func (f *expertFlags) options(cacheDir string) experts.Options {
	options := experts.Options{
		CacheBytes: f.size.absolute, CacheShare: f.size.share,
		Policy: f.policy, Prefetch: f.prefetch, OnMiss: f.onMiss,
		Profile: pathOrWord(f.profile), Trace: f.trace, CacheDir: cacheDir,
	}
	if len(f.packs) > 0 {
		options.Pack, options.PackCopies = f.packs[0], f.packs[1:]
	}
	return options
}

// maxPacks bounds the readers and their open files.
const maxPacks = 16

// packList is auto, off, or the paths of a pack's copies. Each is a value of its own, since a path may hold any separator.
type packList []string

func (l *packList) Type() string             { return "file" }
func (l *packList) String() string           { return cmp.Or(strings.Join(*l, ", "), experts.Auto) }
func (l *packList) GetSlice() []string       { return *l }
func (l *packList) Append(text string) error { return l.Set(text) }

func (l *packList) hinted() hints { return hints{words: []string{experts.Auto, experts.Off}} }

func (l *packList) Replace(texts []string) (err error) {
	*l = nil
	for _, text := range texts {
		err = cmp.Or(err, l.Set(text))
	}
	return err
}

func (l *packList) Set(text string) error {
	path, err := expandHome(cmp.Or(text, experts.Auto))
	*l = append(*l, pathOrWord(path))
	switch {
	case len(*l) > 1 && (slices.Contains(*l, experts.Auto) || slices.Contains(*l, experts.Off)):
		return errors.New("auto and off stand alone: to read several copies, name each one's file")
	case len(*l) > maxPacks:
		return fmt.Errorf("name at most %d copies", maxPacks)
	}
	return err
}

// pathOrWord keeps OFF, and the false that YAML makes of off, from being taken for file names.
func pathOrWord(text string) string {
	switch word := strings.ToLower(text); word {
	case experts.Auto, experts.Off:
		return word
	case "false":
		return experts.Off
	}
	return text
}

// expertAmount is a number of bytes or of experts, or a share of all experts. Zero is automatic.
type expertAmount struct {
	absolute int64
	share    float64
}

// amountOrShare takes auto, a percentage, or what parse takes.
func amountOrShare(kind string, target *expertAmount, parse func(string) (int64, error)) pflag.Value {
	return newValue(kind, target, expertAmount{}, func(text string) (expertAmount, error) {
		if text == "" || strings.EqualFold(text, experts.Auto) {
			return expertAmount{}, nil
		}
		number, isShare := strings.CutSuffix(strings.TrimSpace(text), "%")
		if !isShare {
			absolute, err := parse(text)
			return expertAmount{absolute: absolute}, err
		}
		percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if err != nil || !(percent/100 > 0 && percent <= 100) {
			return expertAmount{}, errors.New("a share must be above 0% and at most 100%")
		}
		return expertAmount{share: percent / 100}, nil
	}).or(experts.Auto)
}

func parseCacheBytes(text string) (int64, error) {
	bytes, err := memory.ParseSize(text)
	if err == nil && bytes < 1<<10 { // a bare 0.4 or 40 was meant as a share, and as bytes would make every job crawl
		return 0, errors.New("use a size such as 6GiB, or a share such as 40%")
	}
	return bytes, err
}
