// Package cgroup finds the folders of the Linux control groups that limit this process.
package cgroup

import (
	"io/fs"
	"path"
	"slices"
	"strings"
)

// V2 stands for any controller of version 2, which has one hierarchy for all.
const V2 = ""

// Enclosing lists the folders of the process's group and of its visible ancestors, for V2 or a controller of version 1.
func Enclosing(root fs.FS, controller string) []string {
	fsType := "cgroup"
	if controller == V2 {
		fsType = "cgroup2"
	}
	lists := func(controllers string) bool { return slices.Contains(strings.Split(controllers, ","), controller) }
	group := ""
	for line := range strings.Lines(Read(root, "proc/self/cgroup")) {
		if f := strings.SplitN(strings.TrimSpace(line), ":", 3); len(f) == 3 && lists(f[1]) {
			group = f[2]
		}
	}
	if group == "" {
		return nil
	}
	var dirs []string
	for line := range strings.Lines(Read(root, "proc/self/mountinfo")) {
		before, after, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(system) < 3 || system[0] != fsType || controller != V2 && !lists(system[2]) {
			continue
		}
		// A container mounts only its own subtree, whose path the group's then starts with.
		below, inside := strings.CutPrefix(group+"/", strings.TrimSuffix(mount[3], "/")+"/")
		if !inside {
			below = ""
		}
		for dir := path.Join("/", below); dir != "/"; dir = path.Dir(dir) {
			dirs = append(dirs, path.Join(".", mount[4], dir))
		}
		dirs = append(dirs, path.Join(".", mount[4]))
	}
	return dirs
}

// Read returns the text of a file under /proc or /sys. A missing one is empty: which exist varies by kernel and container.
func Read(root fs.FS, elements ...string) string {
	text, _ := fs.ReadFile(root, path.Join(elements...))
	return strings.TrimSpace(string(text))
}
