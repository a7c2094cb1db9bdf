// Package deploy has no code, only the tests of the files beside it: each goes
// through its own checker, and the dashboard's queries through a real Prometheus.
// They need the build tag integration. See docs/deploy.md.
package deploy
