// Runs golang.org/x/exp/apidiff over the importable packages of two importcfg files, in one process.

// Debian 12's apidiff is older than go/types' Alias.
//go:debug gotypesalias=0

package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
)

func load(config string) map[string]*types.Package {
	text, err := os.ReadFile(config)
	if err != nil {
		panic(err)
	}
	files := map[string]string{}
	for line := range strings.Lines(string(text)) {
		if path, file, ok := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "packagefile "), "="); ok {
			files[path] = file
		}
	}
	open := func(path string) (io.ReadCloser, error) { return os.Open(files[path]) }
	shared, packages := importer.ForCompiler(token.NewFileSet(), "gc", open), map[string]*types.Package{}
	for path := range files {
		if !strings.Contains("/"+path+"/", "/internal/") && !strings.HasPrefix(path, "vendor/") {
			if packages[path], err = shared.Import(path); err != nil {
				panic(err)
			}
		}
	}
	return packages
}

func compare(path string, old, new *types.Package) {
	defer func() {
		if failure := recover(); failure != nil {
			fmt.Printf("%s\tfailed\t%v\n", path, failure)
		}
	}()
	for _, change := range apidiff.Changes(old, new).Changes {
		verdict := "breaking"
		if change.Compatible {
			verdict = "compatible"
		}
		fmt.Printf("%s\t%s\t%s\n", path, verdict, change.Message)
	}
}

func main() {
	old, new := load(os.Args[1]), load(os.Args[2])
	for _, path := range slices.Sorted(maps.Keys(old)) {
		if new[path] == nil {
			fmt.Printf("%s\tbreaking\tpackage removed\n", path)
		} else {
			compare(path, old[path], new[path])
		}
	}
	for _, path := range slices.Sorted(maps.Keys(new)) {
		if old[path] == nil {
			fmt.Printf("%s\tcompatible\tpackage added\n", path)
		}
	}
}
