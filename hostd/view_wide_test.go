//go:build wide

package main

func init() { viewKills = 32 }
