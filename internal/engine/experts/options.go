package experts

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/engine/experts/store"
)

const (
	Auto = "auto"
	Off  = "off"

	PrefetchLayer = "layer" // what the next layer's router picks when it is applied early
	PrefetchJob   = "job"   // what is predicted from a job's prompt
	PrefetchAll   = "all"

	OnMissWait = "wait"
	OnMissSkip = "skip"
)

// PrefetchModes lists the values of Options.Prefetch, the default first.
func PrefetchModes() []string { return []string{Auto, Off, PrefetchLayer, PrefetchJob, PrefetchAll} }

// OnMissModes lists the values of Options.OnMiss, the default first.
func OnMissModes() []string { return []string{OnMissWait, OnMissSkip} }

// Options are the user's settings. Each one's zero value is its default.
type Options struct {
	CacheBytes int64    // the cache's size,
	CacheShare float64  // or its share of all experts, from 0 to 1
	Policy     string   // one of policy.Names
	Prefetch   string   // one of PrefetchModes
	OnMiss     string   // one of OnMissModes
	Profile    string   // a path, Off, or Auto for the one in CacheDir
	Pack       string   // a path, Off, or Auto for the one in CacheDir or beside the model
	PackCopies []string // more paths, on other drives, if Pack is one
	CacheDir   string   // without it, nothing is kept or found there
	Trace      string   // a path to write the routing to

	// WrapReader stands between the model file and the readers of experts and of an n-gram table, to inject faults and delays.
	WrapReader store.Wrap
}

// AllReaders is the most goroutines that a cache with these options reads with: [Readers] for each drive.
func (o Options) AllReaders() int { return (1 + len(o.PackCopies)) * Readers() }

// Lossy names the settings that can change a job's tokens.
func (o Options) Lossy() []string {
	if o.OnMiss == OnMissSkip {
		return []string{"on_miss_skip"}
	}
	return nil
}

func (o Options) withDefaults() (Options, error) {
	o.Policy, o.OnMiss = cmp.Or(o.Policy, policy.Default), cmp.Or(o.OnMiss, OnMissWait)
	o.Prefetch, o.Profile, o.Pack = cmp.Or(o.Prefetch, Auto), cmp.Or(o.Profile, Auto), cmp.Or(o.Pack, Auto)
	return o, cmp.Or(
		oneOf("expert policy", o.Policy, policy.Names()),
		oneOf("prefetch mode", o.Prefetch, PrefetchModes()),
		oneOf("on-miss mode", o.OnMiss, OnMissModes()),
	)
}

func oneOf(what, word string, known []string) error {
	if slices.Contains(known, word) {
		return nil
	}
	return fmt.Errorf("there is no %s %q: use one of %s", what, word, strings.Join(known, ", "))
}

// prefetchesLayers is the only kind that Auto turns on, since job prefetch has not measured faster.
func (o Options) prefetchesLayers() bool { return o.Prefetch != Off && o.Prefetch != PrefetchJob }

func (o Options) prefetchesJobs() bool { return o.Prefetch == PrefetchJob || o.Prefetch == PrefetchAll }
