package main

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/host/memory"
)

// expertFlags tune the expert cache.
type expertFlags struct {
	size                     cacheSize
	policy, prefetch, onMiss *choice
	profile, pack, trace     string
}

func (f *expertFlags) register(flags *pflag.FlagSet) {
	f.policy, f.prefetch = newChoice(policy.Names()...), newChoice(experts.PrefetchModes()...)
	f.onMiss = newChoice(experts.OnMissModes()...)
	flags.Var(&f.size, "expert-cache",
		"memory for experts, such as 6GiB, or a share of them all, such as 40% (default: what the budget leaves)")
	flags.Var(f.policy, "expert-policy", "which experts the cache keeps")
	flags.Var(f.prefetch, "prefetch",
		"read experts ahead: those of the next layer (as auto does), those predicted from a prompt, or both")
	flags.Var(f.onMiss, "on-miss", "wait for an absent expert, or skip it, which is faster and changes the answer")
	flags.StringVar(&f.profile, "expert-profile", experts.Auto,
		"`file` of use counts that warms the cache at start; auto keeps it in --cache-dir, off keeps none")
	flags.StringVar(&f.pack, "pack", experts.Auto,
		"`file` made by 'sluice experts pack'; auto looks in --cache-dir and beside the model, off uses none")
	flags.StringVar(&f.trace, "expert-trace", "", "write the routing of every token to this `file`")
}

func (f *expertFlags) options(cacheDir string) experts.Options {
	return experts.Options{
		CacheBytes: f.size.bytes, CacheShare: f.size.share,
		Policy: f.policy.value, Prefetch: f.prefetch.value, OnMiss: f.onMiss.value,
		Profile: pathOrWord(f.profile), Pack: pathOrWord(f.pack), Trace: f.trace, CacheDir: cacheDir,
	}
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

// cacheSize is a flag that takes a size or a percentage.
type cacheSize struct {
	text  string
	bytes int64
	share float64
}

func (s *cacheSize) String() string { return s.text }
func (s *cacheSize) Type() string   { return "size" }

func (s *cacheSize) Set(text string) (err error) {
	*s = cacheSize{text: text}
	if text == "" || strings.EqualFold(text, experts.Auto) {
		return nil
	}
	if number, isShare := strings.CutSuffix(strings.TrimSpace(text), "%"); isShare {
		percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		s.share = percent / 100
		if err != nil || !(s.share > 0 && s.share <= 1) {
			return errors.New("a share must be above 0% and at most 100%")
		}
		return nil
	}
	s.bytes, err = memory.ParseSize(text)
	// A bare 0.4 or 40 was meant as a share, and as bytes would make every job crawl.
	if err == nil && s.bytes < 1<<10 {
		return errors.New("use a size such as 6GiB, or a share such as 40%")
	}
	return err
}
