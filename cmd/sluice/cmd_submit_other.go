//go:build !unix

package main

// waitForClosedOutput cannot tell here, so the next write does.
func waitForClosedOutput() bool { return false }
