"""Analyses of joint models' dynamic predictions."""
