// Package examples has no code of its own. Each folder below is a program, and the tests here run them.
package examples
