"""The claims of Tian, Paschalidis and Olshevsky, "Convergence of Actor-Critic Methods with Multi-Layer Neural
Networks".

Here α is the actor's step α^θ, β the critic's step α^w, ρ the paper's mixing rate β, and Γ = 1/(1 − γ).
"""
